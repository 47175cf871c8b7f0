//! What an open dashboard and a Prometheus server ask of a runtime.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use posse::Posse;
use posse_http::Server;

/// The dashboard's requests, with one waiting gang open, and a scrape.
const PATHS: [&str; 7] = [
    "/dashboard/site",
    "/dashboard/map",
    "/dashboard/timeline",
    "/v1/gangs?limit=15&state=waiting",
    "/v1/queues?limit=50",
    "/dashboard/gang?name=backlog-0",
    "/metrics",
];

/// Serves a runtime on loopback, and makes those requests once a second while `is_on`, until `is_over`.
///
/// # Panics
/// If one is not answered with 200.
pub fn watch(posse: &Posse, is_on: &AtomicBool, is_over: &AtomicBool) -> std::io::Result<()> {
    let executor = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let server = executor
        .block_on(Server::bind((Ipv4Addr::LOCALHOST, 0).into(), None))
        .map_err(std::io::Error::other)?;
    let (address, mut due) = (server.address(), Instant::now());
    executor.spawn(server.serve(posse_http::router(posse)));
    while !is_over.load(Relaxed) {
        if is_on.load(Relaxed) && due <= Instant::now() {
            due = Instant::now() + Duration::from_secs(1);
            PATHS.into_iter().try_for_each(|path| get(address, path))?;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn get(address: SocketAddr, path: &str) -> std::io::Result<()> {
    let (mut socket, mut reply) = (TcpStream::connect(address)?, Vec::new());
    socket.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    socket.read_to_end(&mut reply)?;
    assert!(reply.starts_with(b"HTTP/1.1 200"), "{path}: {}", String::from_utf8_lossy(&reply));
    Ok(())
}
