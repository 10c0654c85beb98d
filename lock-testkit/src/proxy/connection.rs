//! Forwards one connection's bytes, as far as the faults in force allow.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::faults::Faults;

/// Reads buffered in one direction of a connection before its sender has to wait.
const MAX_CHUNKS: usize = 16 * 1024;

/// Joins a client to the server until both have finished or a black hole parts them.
pub(super) async fn link(
    mut client: TcpStream,
    upstream: SocketAddr,
    faults: watch::Receiver<Faults>,
    black_holes: u64,
    queued_replies: Arc<AtomicUsize>,
) {
    let mut server = None;
    let forward = async {
        let server = server.insert(TcpStream::connect(upstream).await?);
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
        tokio::join!(
            pump(requests, to_server, faults.clone(), None),
            pump(replies, to_client, faults.clone(), Some(&queued_replies)),
        );
        io::Result::Ok(())
    };
    let mut watcher = faults.clone();
    tokio::select! {
        biased;
        _ = watcher.wait_for(|now| now.black_holes != black_holes) => {}
        _ = forward => return,
    }
    match server {
        Some(server) => drop(tokio::join!(swallow(client), swallow(server))),
        None => swallow(client).await,
    }
}

pub(super) async fn swallow(mut stream: TcpStream) {
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}

/// One read, on its way. An empty one is the end of the stream, which faults hold up too.
struct Chunk<'a> {
    bytes: Vec<u8>,
    arrived: Instant,
    /// Set on replies, which are counted for as long as they are queued.
    queued_replies: Option<&'a AtomicUsize>,
}

impl<'a> Chunk<'a> {
    fn new(bytes: &[u8], queued_replies: Option<&'a AtomicUsize>) -> Self {
        if let Some(queued) = queued_replies {
            queued.fetch_add(bytes.len(), Ordering::Relaxed);
        }
        Self { bytes: bytes.to_vec(), arrived: Instant::now(), queued_replies }
    }

    async fn deliver(
        &self,
        to: &mut WriteHalf<'_>,
        faults: &mut watch::Receiver<Faults>,
    ) -> io::Result<()> {
        let mut rest = self.bytes.as_slice();
        loop {
            let now = *faults.borrow_and_update();
            let withheld = now.withhold && self.queued_replies.is_some();
            let wait = now.delay.saturating_sub(self.arrived.elapsed());
            let write = async {
                if !wait.is_zero() {
                    sleep(wait).await;
                }
                if rest.is_empty() {
                    to.shutdown().await
                } else {
                    to.write_all_buf(&mut rest).await
                }
            };
            tokio::select! {
                biased;
                changed = faults.changed() => changed.map_err(io::Error::other)?,
                written = write, if !withheld => return written,
            }
        }
    }
}

impl Drop for Chunk<'_> {
    fn drop(&mut self) {
        if let Some(queued) = self.queued_replies {
            queued.fetch_sub(self.bytes.len(), Ordering::Relaxed);
        }
    }
}

/// Forwards one direction. Reading runs ahead of writing, so delays overlap and do not add up.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut faults: watch::Receiver<Faults>,
    queued_replies: Option<&AtomicUsize>,
) {
    let (queue, mut queued) = mpsc::channel(MAX_CHUNKS);
    let read = async move {
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let chunk = Chunk::new(&buffer[..length], queued_replies);
            if queue.send(chunk).await.is_err() || length == 0 {
                return;
            }
        }
    };
    let write = async move {
        while let Some(chunk) = queued.recv().await {
            if chunk.deliver(&mut to, &mut faults).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(read, write);
}
