//! Each fault of the proxy, as both ends of a connection see it.
#![cfg(test)]

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use leasehold_testkit::Proxy;

const PATIENCE: Duration = Duration::from_secs(30);

fn start() -> (Proxy, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (Proxy::start(listener.local_addr().unwrap()).unwrap(), listener)
}

/// The client's and the server's end of a connection that is known to work.
fn connect(proxy: &Proxy, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let mut client = TcpStream::connect(proxy.addr()).unwrap();
    let mut server = listener.accept().unwrap().0;
    pass(&mut client, &mut server, b"hello");
    (client, server)
}

fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    from.write_all(bytes).unwrap();
    assert_receives(to, bytes);
}

fn assert_receives(stream: &mut TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_exact(&mut received).unwrap();
    assert_eq!(received, expected);
}

fn read(stream: &mut TcpStream, limit: Duration) -> Result<usize, ErrorKind> {
    stream.set_read_timeout(Some(limit)).unwrap();
    stream.read(&mut [0]).map_err(|error| error.kind())
}

fn assert_silent(stream: &mut TcpStream) {
    let outcome = read(stream, Duration::from_millis(100));
    assert!(matches!(outcome, Err(ErrorKind::WouldBlock | ErrorKind::TimedOut)), "{outcome:?}");
}

fn assert_closed(stream: &mut TcpStream) {
    let outcome = read(stream, PATIENCE);
    assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

fn withhold(proxy: &Proxy, server: &mut TcpStream, reply: &[u8]) {
    proxy.withhold_replies();
    server.write_all(reply).unwrap();
    let started = Instant::now();
    while proxy.withheld_bytes() != reply.len() {
        assert!(started.elapsed() < PATIENCE, "the reply was never counted");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn withheld_replies_and_the_close_after_them_arrive_on_restore() {
    let (proxy, listener) = start();
    let (mut client, mut server) = connect(&proxy, &listener);
    withhold(&proxy, &mut server, b"reply");
    pass(&mut client, &mut server, b"request");
    drop(server);
    assert_silent(&mut client);

    proxy.restore();
    assert_receives(&mut client, b"reply");
    assert_closed(&mut client);
}

#[test]
fn cut_discards_withheld_replies_and_admits_new_connections() {
    let (proxy, listener) = start();
    let (mut client, mut server) = connect(&proxy, &listener);
    withhold(&proxy, &mut server, b"reply");

    proxy.cut();
    assert_eq!(proxy.withheld_bytes(), 0);
    assert_closed(&mut client);
    assert_closed(&mut server);
    connect(&proxy, &listener);
}

#[test]
fn cut_reaches_a_connection_made_just_before() {
    let (proxy, _listener) = start();
    for _ in 0..50 {
        let mut client = TcpStream::connect(proxy.addr()).unwrap();
        proxy.cut();
        assert_closed(&mut client);
    }
}

#[test]
fn connections_stay_half_open_after_a_black_hole() {
    let (proxy, listener) = start();
    let (client, server) = connect(&proxy, &listener);
    proxy.black_hole();
    let latecomer = TcpStream::connect(proxy.addr()).unwrap();
    proxy.restore();

    let mut ends = [client, server, latecomer];
    ends.iter_mut().for_each(|end| end.write_all(b"lost").unwrap());
    ends.iter_mut().for_each(assert_silent);
    connect(&proxy, &listener);
    proxy.cut();
    ends.iter_mut().for_each(assert_closed);
}

#[test]
fn refusal_lasts_until_restore() {
    let (proxy, listener) = start();
    let (mut client, _server) = connect(&proxy, &listener);
    proxy.refuse();
    assert_closed(&mut client);
    assert_closed(&mut TcpStream::connect(proxy.addr()).unwrap());

    proxy.restore();
    connect(&proxy, &listener);
}

#[test]
fn delay_applies_each_way_and_does_not_add_up() {
    let (proxy, listener) = start();
    let (mut client, mut server) = connect(&proxy, &listener);
    let delay = Duration::from_millis(300);
    proxy.delay(delay);

    // This takes over 200 reads, so a delay for each in turn would pass a minute.
    let request: Vec<u8> = (0..4_000_000).map(|index| (index % 251) as u8).collect();
    let started = Instant::now();
    pass(&mut client, &mut server, &request);
    assert!((delay..PATIENCE).contains(&started.elapsed()));

    let started = Instant::now();
    pass(&mut server, &mut client, b"reply");
    assert!(started.elapsed() >= delay);
}

#[tokio::test(start_paused = true)]
async fn works_and_stops_inside_a_blocked_runtime() {
    let (proxy, listener) = start();
    proxy.delay(Duration::from_millis(1));
    let (mut client, _server) = connect(&proxy, &listener);
    drop(proxy);
    assert_closed(&mut client);
}
