//! `metrics --listen` with misbehaving clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::home::{ChildGuard, Home, TIMEOUT, TOKEN_AWARE, assert_contains};
use crate::status::{CLAUDE_SESSION_ID, build_snapshot, write_snapshot};

const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// Sends `request` to `address`, and reads the response until the server closes the connection.
fn send_request(address: &str, request: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn server_tolerates_idle_connections_and_oversized_header() {
    // With 64, the server exhausts its file descriptors before it reaches its connection limit.
    for descriptor_limit in [1_024, 64] {
        let home = Home::new();
        write_snapshot(&home, "v3/claude-code", build_snapshot(CLAUDE_SESSION_ID, 76_000, 0));
        let mut command = if cfg!(unix) {
            let script = format!("ulimit -n {descriptor_limit}; exec token-aware metrics --listen 0");
            home.build_command(home.get_path("bin/sh"), &["-c", &script])
        } else {
            home.build_command(TOKEN_AWARE, &["metrics", "--listen", "0"])
        };
        let mut server = ChildGuard(command.stderr(Stdio::piped()).spawn().unwrap());
        let first_line = BufReader::new(server.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let address = first_line.split('/').nth(2).unwrap();

        let _idle = Vec::from_iter((0..descriptor_limit / 2 + 40).map(|_| TcpStream::connect(address).unwrap()));
        // Send only as much as the server reads: under Wine, a blocked send may never return after the peer closes.
        let incomplete_request = format!("{:x<MAX_REQUEST_BYTES$}", "GET /metrics HTTP/1.1\r\nX: ");
        assert_contains(&send_request(address, &incomplete_request), "431 Request Header Fields Too Large");
        assert_contains(
            &send_request(address, "GET /metrics HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"),
            "} 76000",
        );
    }
}

#[test]
fn address_in_use_is_an_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let output = Home::new().run_cli(&["metrics", "--listen", &listener.local_addr().unwrap().to_string()]);
    assert_contains(&output.expect_failure(), "cannot listen on");
}
