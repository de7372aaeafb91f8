//! What traces cost a call, with a collector that works and with ones that do not.

use crate::floor::row;
use crate::median;
use crate::rig::Rig;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde_json::json;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);

/// How many spans [`take_spans`] has been sent.
static SPANS: AtomicUsize = AtomicUsize::new(0);

/// Four nodes take turns. Those with traces sample every call.
pub(crate) fn run(rig: &Rig) {
    let (working, working_port) = listen();
    std::thread::spawn(move || {
        for connection in working.incoming().flatten() {
            // It ends when the node closes the connection.
            let _ = take_spans(connection);
        }
    });
    let (_dead, dead_port) = refuse();
    let (_hanging, hanging_port) = listen();

    let ports =
        [("untraced", None), ("traced", Some(working_port)), ("dead", Some(dead_port)), ("hung", Some(hanging_port))];
    let hosts = ports.map(|(name, port)| {
        let config = port.map_or(json!({}), |port| json!({"telemetry": {"otlp": format!("http://127.0.0.1:{port}")}}));
        (format!("mesh.tool.{name}.echo"), rig.node_with(name, config, [(name.to_owned(), json!({}))]))
    });

    let mut caller = rig.caller();
    let [mut rates, mut cpus, mut latencies] = [(); 3].map(|()| vec![Vec::new(); hosts.len()]);
    let mut calls = vec![0.0; hosts.len()];
    for _ in 0..ROUNDS {
        for (index, (subject, host)) in hosts.iter().enumerate() {
            let before = host.cpu();
            let many = caller.load(subject, 64, 128, ROUND);
            cpus[index].push((host.cpu() - before) / many.calls * 1e3);
            rates[index].push(many.per_second);

            let single = caller.load(subject, 64, 1, ROUND);
            latencies[index].push(single.p50);
            assert_eq!(many.refused + single.refused, 0);
            calls[index] += many.calls + single.calls;
        }
    }

    println!("| | off | on | on, dead collector | on, hanging collector |\n| --- | --- | --- | --- | --- |");
    let medians = |samples: Vec<Vec<f64>>| samples.into_iter().map(median).collect::<Vec<_>>();
    row("64 B, 128 in flight: calls/s", &medians(rates));
    row("host CPU per small call: ns", &medians(cpus));
    row("64 B, 1 in flight: median µs", &medians(latencies));
    row("heap after the load: KiB", &hosts.each_ref().map(|(_, host)| host.heap()));

    // A node sends its last spans as it stops.
    drop(hosts);
    assert!(SPANS.load(Relaxed) > 0, "no span was exported");
    println!(
        "\nThe working collector got the spans of {:.1}% of the calls.",
        SPANS.load(Relaxed) as f64 / calls[1] * 1e2
    );
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let port = listener.local_addr().expect("its address").port();
    (listener, port)
}

/// A port that refuses connections, and that nobody else can have while the socket is open.
fn refuse() -> (OwnedFd, u16) {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let socket = socket.expect("a socket");
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).expect("a free port");
    let address = SocketAddrV4::try_from(rustix::net::getsockname(&socket).expect("its address"));
    (socket, address.expect("an IPv4 address").port())
}

/// Accepts every request, and only counts its spans. A real collector would compete with the node for the cores.
fn take_spans(connection: TcpStream) -> io::Result<()> {
    let mut connection = BufReader::new(connection);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if connection.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }

        let length = head.split_once("content-length: ").expect("a length").1;
        let mut body = vec![0; mesh_bench::number(length.as_bytes())];
        connection.read_exact(&mut body)?;
        SPANS.fetch_add(memchr::memmem::find_iter(&body, "mcp.method.name").count(), Relaxed);
        connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    }
}
