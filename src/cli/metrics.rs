use std::io::{self, Write};
use std::net::TcpListener;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::config;
use crate::telemetry::{metrics, server};

/// Print or serve every live session as Prometheus gauges
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  token-aware metrics\n  token-aware metrics --listen 9464")]
pub struct Args {
    /// Serve /metrics on HOST:PORT; a bare port means loopback
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        match self.listen {
            Some(address) => serve_metrics(&address)?,
            None => io::stdout().write_all(metrics::render_metrics(config::get_time_millis())?.as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn serve_metrics(address: &str) -> Result<()> {
    let address =
        address.trim_start_matches(':').parse::<u16>().map_or(address.into(), |port| format!("127.0.0.1:{port}"));
    let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen on `{address}`"))?;
    eprintln!("Serving http://{}/metrics", listener.local_addr()?);
    server::serve_metrics(listener)
}
