//! A loopback TCP proxy that breaks the link between a client and its store on demand.
//!
//! One thread does all the forwarding and also applies each fault, so no byte can slip through
//! between a fault being acknowledged and taking effect.

mod connection;
mod faults;
mod server;

use std::io;
use std::net::SocketAddr;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::mpsc;

use self::faults::Command;
use self::server::Server;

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
                    let _ = started.send(server.addr());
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
