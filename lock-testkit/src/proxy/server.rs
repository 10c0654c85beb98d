//! The proxy's thread: accepts connections and applies commands.

use std::io;
use std::net::{self, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::connection::{link, swallow};
use super::faults::{Admission, Command, Faults};

pub(super) struct Server {
    upstream: SocketAddr,
    listener: TcpListener,
    /// The same socket, for accepting without waiting for the runtime to see it as ready.
    backlog: net::TcpListener,
    faults: watch::Sender<Faults>,
    queued_replies: Arc<AtomicUsize>,
    connections: JoinSet<()>,
}

impl Server {
    pub(super) fn bind(upstream: SocketAddr) -> io::Result<Self> {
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

    pub(super) fn addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub(super) async fn run(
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
