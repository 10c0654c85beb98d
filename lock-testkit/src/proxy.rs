//! A loopback TCP proxy that breaks the link between a client and its store on demand.
//!
//! One thread does all the forwarding and also applies each fault, so no byte can slip through
//! between a fault being acknowledged and taking effect.

use std::io;
use std::net::{self, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// Reads buffered in one direction of a connection before its sender has to wait.
const MAX_CHUNKS: usize = 16 * 1024;

/// A loopback TCP proxy that can delay, withhold, black-hole and cut connections.
///
/// Point a client at [`addr`](Self::addr) in place of its server. Each fault is in force when its
/// method returns. The proxy has its own thread and runs on real time, so it works from any
/// runtime or none, and keeps going while the caller's is blocked. Dropping it closes everything.
///
/// ```
/// # let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let proxy = leasehold_testkit::Proxy::start(server.local_addr()?)?;
/// let client = std::net::TcpStream::connect(proxy.addr())?;
///
/// proxy.withhold_replies(); // The server acts, and the client does not hear of it.
/// proxy.cut(); // Now it never will.
/// proxy.restore();
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Proxy {
    addr: SocketAddr,
    commands: mpsc::UnboundedSender<(Command, std::sync::mpsc::Sender<usize>)>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Listens on a free port of 127.0.0.1 and forwards each connection to `upstream`.
    ///
    /// A connection that `upstream` refuses is closed.
    pub fn start(upstream: SocketAddr) -> io::Result<Self> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (started, outcome) = std::sync::mpsc::channel();
        let thread = thread::Builder::new().name("fault-proxy".into()).spawn(move || {
            let served = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let served = served.and_then(|runtime| {
                runtime.block_on(async {
                    let server = Server::bind(upstream)?;
                    let _ = started.send(server.listener.local_addr());
                    server.run(inbox).await;
                    Ok(())
                })
            });
            if let Err(error) = served {
                let _ = started.send(Err(error));
            }
        })?;
        let addr = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { addr, commands, thread: Some(thread) })
    }

    /// The address for clients to connect to.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The port of [`addr`](Self::addr).
    pub fn port(&self) -> u16 {
        self.addr.port()
    }

    /// Adds `one_way` of latency in each direction, without limiting throughput.
    ///
    /// It replaces any earlier delay, also for bytes on their way. The timer can add a millisecond.
    pub fn delay(&self, one_way: Duration) {
        self.send(Command::Delay(one_way));
    }

    /// Lets requests through and keeps their replies until [`restore`](Self::restore).
    pub fn withhold_replies(&self) {
        self.send(Command::Withhold);
    }

    /// Passes nothing either way and closes nothing. New connections are accepted, and silent.
    ///
    /// Every connection that lives through this stays half-open after
    /// [`restore`](Self::restore): neither end hears anything again, not even that the other has
    /// closed, until [`cut`](Self::cut).
    pub fn black_hole(&self) {
        self.send(Command::BlackHole);
    }

    /// Closes the existing connections and discards what was withheld. Other faults stay in force.
    pub fn cut(&self) {
        self.send(Command::Cut);
    }

    /// Cuts, and closes each new connection at once until [`restore`](Self::restore).
    pub fn refuse(&self) {
        self.send(Command::Refuse);
    }

    /// Ends every fault, the delay included, and delivers the withheld replies.
    pub fn restore(&self) {
        self.send(Command::Restore);
    }

    /// The bytes that [`withhold_replies`](Self::withhold_replies) is keeping, on all connections.
    ///
    /// Wait for this to rise to know that the server has answered.
    pub fn withheld_bytes(&self) -> usize {
        self.send(Command::Count)
    }

    /// Returns the number of withheld bytes once the command has taken effect.
    fn send(&self, command: Command) -> usize {
        let (done, outcome) = std::sync::mpsc::channel();
        let _ = self.commands.send((command, done));
        outcome.recv().expect("the proxy's thread runs until the proxy is dropped")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.commands.send((Command::Stop, std::sync::mpsc::channel().0));
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Command {
    Delay(Duration),
    Withhold,
    BlackHole,
    Cut,
    Refuse,
    Restore,
    Count,
    Stop,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, Default)]
enum Admission {
    #[default]
    Forward,
    Swallow,
    Close,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    admission: Admission,
    delay: Duration,
    withhold: bool,
    /// A count, not a flag, so that a connection notices a black hole that is already over.
    black_holes: u64,
}

struct Server {
    upstream: SocketAddr,
    listener: TcpListener,
    /// The same socket, for accepting without waiting for the runtime to see it as ready.
    backlog: net::TcpListener,
    faults: watch::Sender<Faults>,
    queued_replies: Arc<AtomicUsize>,
    connections: JoinSet<()>,
}

impl Server {
    fn bind(upstream: SocketAddr) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let backlog = socket.listen(1024)?.into_std()?;
        Ok(Self {
            upstream,
            listener: TcpListener::from_std(backlog.try_clone()?)?,
            backlog,
            faults: watch::Sender::default(),
            queued_replies: Arc::default(),
            connections: JoinSet::new(),
        })
    }

    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<(Command, std::sync::mpsc::Sender<usize>)>,
    ) {
        loop {
            tokio::select! {
                message = inbox.recv() => match message {
                    None | Some((Command::Stop, _)) => return,
                    Some((command, done)) => {
                        self.apply(command).await;
                        let queued = self.queued_replies.load(Ordering::Relaxed);
                        let _ = done.send(if self.faults.borrow().withhold { queued } else { 0 });
                    }
                },
                accepted = self.listener.accept() => match accepted {
                    Ok((client, _)) => self.admit(client),
                    // Out of descriptors: trying again at once would spin.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                },
                Some(_) = self.connections.join_next() => {}
            }
        }
    }

    async fn apply(&mut self, command: Command) {
        // A client whose `connect` has returned counts as connected before this command.
        while let Ok((client, _)) = self.backlog.accept() {
            if let Ok(client) = client.set_nonblocking(true).and(TcpStream::from_std(client)) {
                self.admit(client);
            }
        }
        let mut faults = *self.faults.borrow();
        match command {
            Command::Delay(delay) => faults.delay = delay,
            Command::Withhold => faults.withhold = true,
            Command::BlackHole => {
                faults.admission = Admission::Swallow;
                faults.black_holes += 1;
            }
            Command::Cut => self.connections.shutdown().await,
            Command::Refuse => {
                faults.admission = Admission::Close;
                self.connections.shutdown().await;
            }
            Command::Restore => {
                faults = Faults { black_holes: faults.black_holes, ..Faults::default() };
            }
            Command::Count | Command::Stop => return,
        }
        self.faults.send_replace(faults);
    }

    fn admit(&mut self, client: TcpStream) {
        let Faults { admission, black_holes, .. } = *self.faults.borrow();
        match admission {
            Admission::Forward => {
                let (faults, queued) = (self.faults.subscribe(), self.queued_replies.clone());
                self.connections.spawn(link(client, self.upstream, faults, black_holes, queued));
            }
            Admission::Swallow => drop(self.connections.spawn(swallow(client))),
            Admission::Close => {}
        }
    }
}

/// Joins a client to the server until both have finished or a black hole parts them.
async fn link(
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

async fn swallow(mut stream: TcpStream) {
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
