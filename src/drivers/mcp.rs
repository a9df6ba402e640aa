//! The MCP server for the two tools. It relays the answer that a hook prepared, or reports that no hook ran.

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value, json};

use super::Answer;
use super::hooks::{self, ANSWER_KEY, HostAdapter};
use crate::policy::{Origin, Script};
use crate::tools::{Tool, parse_watch_request};
use crate::watch::{Line, Policy, Session, WatchRequest};

/// `hosts` lists the hosts with command hooks: a `Session` with the name and abilities, and the adapter.
pub fn run_server(hosts: Vec<(Session, &'static dyn HostAdapter)>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        Server { hosts }.serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    })
}

struct Server {
    hosts: Vec<(Session, &'static dyn HostAdapter)>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("token-aware", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Tool::ALL.map(to_mcp_tool).into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = Tool::named(&request.name)
            .ok_or_else(|| ErrorData::invalid_params(format!("unknown tool `{}`", request.name), None))?;
        let mut arguments = request.arguments.unwrap_or_default();
        let prepared = arguments.remove(ANSWER_KEY).and_then(|answer| serde_json::from_value(answer).ok());
        Ok(match prepared.unwrap_or_else(|| self.answer_without_hook(tool, &arguments.into(), &context.meta)) {
            Answer::Reply(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Answer::Error(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        }
        .into())
    }
}

fn to_mcp_tool(tool: Tool) -> rmcp::model::Tool {
    let definition = tool.definition();
    let schema = definition.parameters.as_object().cloned().unwrap_or_default();
    let always_load = serde_json::from_value(json!({ "anthropic/alwaysLoad": true })).unwrap_or_default();
    // Neither tool modifies user data, and plan mode rejects a tool without the read-only annotation.
    rmcp::model::Tool::new(definition.name, definition.description, schema)
        .annotate(ToolAnnotations::new().read_only(true))
        .with_meta(always_load)
}

impl Server {
    /// Answers a call that no hook processed. `token_status` works if `metadata` identifies the caller.
    fn answer_without_hook(&self, tool: Tool, arguments: &Value, metadata: &Map<String, Value>) -> Answer {
        let caller = self
            .hosts
            .iter()
            .find_map(|(host, adapter)| Some((host, *adapter, adapter.identify_mcp_caller(metadata)?)));
        let standard_reply = |line| Answer::Reply(Script::from_origin(&Origin::STANDARD).format_line(line));
        if tool == Tool::TokenStatus {
            let status = caller.and_then(|(host, adapter, input)| {
                hooks::answer_without_hook(host.clone(), adapter, &input.into_synthetic_call(tool))
            });
            return status.unwrap_or_else(|| standard_reply(Line::Unavailable));
        }
        let hint = caller.map_or("Run `token-aware doctor` to see why.", |(_, adapter, _)| {
            adapter.get_capabilities().hooks_disabled_hint
        });
        match parse_watch_request(arguments) {
            Err(error) => Answer::from_error(&error),
            Ok(WatchRequest::Stop) => standard_reply(Line::Stop),
            Ok(WatchRequest::Start(..) | WatchRequest::Note(_)) => Answer::Error(format!(
                "No watch was started: token-aware's hooks are not running in this client, so readings are not \
                 available, and no notice or note would come. Tell the user: {hint}"
            )),
        }
    }
}
