//! A remote server that costs next to nothing, on the loopback port in its argument. Its one tool, `echo`, answers with
//! its arguments, as JSON. It trusts its clients as `bench-bundle` does.

use mesh_bench::{after, number};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind(format!("127.0.0.1:{}", std::env::args().nth(1).unwrap_or_default())).await?;
    loop {
        tokio::spawn(converse(listener.accept().await?.0));
    }
}

async fn converse(mut connection: TcpStream) -> std::io::Result<()> {
    connection.set_nodelay(true)?;
    let mut received = Vec::with_capacity(4096);

    while connection.read_buf(&mut received).await? > 0 {
        let Some(body) = after(&received, "\r\n\r\n") else { continue };
        let head = received[..body].to_ascii_lowercase();
        if received.len() < body + after(&head, "content-length: ").map_or(0, |at| number(&head[at..])) {
            continue;
        }

        let (status, answer) = match respond(&received[body..]) {
            Some(answer) => ("200 OK\r\ncontent-type: application/json", answer),
            None if head.starts_with(b"get") => ("405 Method Not Allowed", String::new()),
            None => ("202 Accepted", String::new()),
        };
        let response =
            format!("HTTP/1.1 {status}\r\nmcp-session-id: 1\r\ncontent-length: {}\r\n\r\n{answer}", answer.len());
        connection.write_all(response.as_bytes()).await?;
        received.clear();
    }
    Ok(())
}

/// `None` for anything but a request.
fn respond(message: &[u8]) -> Option<String> {
    let id = number(&message[after(message, "\"id\":")?..]);
    let result = match after(message, "\"arguments\":").map(|at| &message[at..]) {
        Some(rest) => {
            let arguments = String::from_utf8_lossy(&rest[..=memchr::memchr(b'}', rest)?]);
            format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, arguments.replace('"', "\\\""))
        }
        None if after(message, "tools/list").is_some() => r#"{"tools":[{"name":"echo"}]}"#.to_owned(),
        None => r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#.to_owned(),
    };
    Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
}
