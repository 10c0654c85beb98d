//! A relay that lengthens the round trip. The kit's proxy would add up to 1 ms more each way.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Returns an address that leads to `server`, with each reply held back. It lasts until exit.
pub(crate) fn relay(server: SocketAddr, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().try_for_each(|client| join(client?, server, delay)));
    Ok(address)
}

fn join(mut client: TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        io::copy(&mut requests, &mut upstream).and(upstream.shutdown(Shutdown::Both))
    });
    let (sender, replies) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(bytes @ 1..) = server.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..bytes].to_vec()));
        }
    });
    thread::spawn(move || {
        replies.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)
        })
    });
    Ok(())
}
