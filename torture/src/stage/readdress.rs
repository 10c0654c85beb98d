//! Keeps the clients of Sentinel and Cluster on their proxies.
//!
//! These servers tell a client where to connect next, and it would then go there directly, out of
//! reach of link faults. So their replies are edited to name the proxy of each server instead.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const HOST: &[u8] = b"127.0.0.1";
const DIGITS: usize = 5;

/// The proxy's port for each server's, and the place reached in one stream of replies.
#[derive(Clone, Debug)]
pub(super) struct Book {
    ports: HashMap<Vec<u8>, Vec<u8>>,
    after_host: bool,
}

impl Book {
    pub(super) fn new(ports: impl Iterator<Item = (u16, u16)>) -> Result<Self> {
        let digits = |port: u16| {
            // Replies carry lengths, which an edit must not change.
            ensure!(port.to_string().len() == DIGITS, "port {port} is not {DIGITS} digits long");
            Ok(port.to_string().into_bytes())
        };
        let ports = ports.map(|(server, proxy)| Ok((digits(server)?, digits(proxy)?)));
        Ok(Self { ports: ports.collect::<Result<_>>()?, after_host: false })
    }

    /// A number is a port only if it follows the host: a slot can have the same one.
    fn edit(&mut self, line: &mut [u8]) {
        let length = line.trim_ascii_end().len();
        let line = &mut line[..length];
        if line.starts_with(b"$") {
            return;
        }
        let after_host = std::mem::replace(&mut self.after_host, line == HOST);
        let (head, port) = line.split_at_mut(length.saturating_sub(DIGITS));
        let is_redirection = head.strip_suffix(b":").is_some_and(|head| head.ends_with(HOST));
        if let Some(proxy) = self.ports.get(port).filter(|_| after_host || is_redirection) {
            port.copy_from_slice(proxy);
        }
    }
}

pub(super) async fn relay(listener: TcpListener, server: SocketAddr, book: Book) {
    loop {
        if let Ok((client, _)) = listener.accept().await {
            tokio::spawn(join(client, server, book.clone()));
        }
    }
}

async fn join(mut client: TcpStream, server: SocketAddr, mut book: Book) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (replies, mut to_server)) =
        (client.split(), server.split());
    let edit_replies = async {
        let (mut replies, mut edited) = (BufReader::new(replies), Vec::new());
        loop {
            let start = edited.len();
            if replies.read_until(b'\n', &mut edited).await? == 0 {
                return Ok(());
            }
            book.edit(&mut edited[start..]);
            if !replies.buffer().contains(&b'\n') {
                to_client.write_all(&edited).await?;
                edited.clear();
            }
        }
    };
    tokio::select! {
        ended = edit_replies => ended,
        ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_replaced_and_equal_numbers_are_not() {
        for reply in [
            "*2\r\n$9\r\n127.0.0.1\r\n$5\r\nPORT\r\n",
            "*3\r\n:0\r\n:16383\r\n*2\r\n$9\r\n127.0.0.1\r\n:PORT\r\n:16383\r\n",
            "-MOVED 16383 127.0.0.1:PORT\r\n",
        ] {
            let mut book = Book::new([(16383, 40000)].into_iter()).unwrap();
            let mut bytes = reply.replace("PORT", "16383").into_bytes();
            bytes.split_inclusive_mut(|&byte| byte == b'\n').for_each(|line| book.edit(line));
            assert_eq!(String::from_utf8(bytes).unwrap(), reply.replace("PORT", "40000"));
        }
    }
}
