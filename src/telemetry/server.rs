//! Serves the metrics over HTTP, with bounded memory and file descriptor usage.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinHandle;

use super::metrics;
use crate::config;

/// At this limit a new connection evicts the oldest, so idle connections cannot block a scraper.
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Runs the accept loop on `listener`. Returns only on error.
pub fn serve_metrics(listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT).max_buf_size(MAX_REQUEST_BYTES);
        let (mut connections, mut connection_limit) = (VecDeque::<JoinHandle<_>>::new(), MAX_CONNECTIONS);
        loop {
            let accepted = listener.accept().await;
            connections.retain(|connection| !connection.is_finished());
            // An `accept` error may mean file descriptor exhaustion. Halve the limit to free some for snapshot reads.
            connection_limit = match accepted {
                Err(_) => connections.len().div_ceil(2).max(1),
                Ok(_) if connections.is_empty() => MAX_CONNECTIONS,
                Ok(_) => connection_limit,
            };
            connections
                .drain(..(connections.len() + 1).saturating_sub(connection_limit))
                .for_each(|oldest| oldest.abort());
            match accepted {
                Ok((stream, _)) => {
                    let service = service_fn(|request| std::future::ready(build_response(request.uri().path())));
                    connections.push_back(tokio::spawn(http.serve_connection(TokioIo::new(stream), service)));
                    // Yield so that the evicted connection closes and the new one is served before the next `accept`.
                    tokio::task::yield_now().await;
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    })
}

fn build_response(path: &str) -> hyper::http::Result<Response<String>> {
    let response = Response::builder();
    if path != "/metrics" {
        return response.status(StatusCode::NOT_FOUND).body("The metrics are at /metrics\n".into());
    }
    match metrics::render_metrics(config::get_time_millis()) {
        Ok(body) => response.header(header::CONTENT_TYPE, metrics::CONTENT_TYPE).body(body),
        Err(error) => response.status(StatusCode::INTERNAL_SERVER_ERROR).body(format!("{error:#}\n")),
    }
}
