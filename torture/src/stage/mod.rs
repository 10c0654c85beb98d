//! One target's servers, and the links by which its workers reach them.

mod readdress;
mod servers;

use std::net::SocketAddr;

use anyhow::Result;
use leasehold::{Error, Locks};
use leasehold_testkit::Proxy;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

pub(crate) use self::servers::Servers;
use crate::target::Target;
use crate::workload::WORKERS;

pub(crate) struct Stage {
    /// For each worker, a proxy to each of [`Servers::addresses`].
    pub(crate) links: Vec<Vec<Proxy>>,
    runtime: Runtime,
    pub(crate) servers: Servers,
}

impl Stage {
    pub(crate) fn start(target: Target) -> Result<Self> {
        let servers = Servers::start(target)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let links =
            (0..WORKERS).map(|_| runtime.block_on(link(&servers))).collect::<Result<_>>()?;
        Ok(Self { links, runtime, servers })
    }

    pub(crate) fn url_for(&self, worker: usize) -> String {
        self.servers.url(&self.links[worker].iter().map(Proxy::addr).collect::<Vec<_>>())
    }

    /// Does something as an operator would, with a new client whose links suffer no faults.
    pub(crate) fn operate<T>(
        &self,
        action: impl AsyncFnOnce(&Locks) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.runtime.block_on(async {
            let locks = leasehold::connect(&self.servers.url(&self.servers.addresses())).await?;
            action(&locks).await
        })
    }
}

async fn link(servers: &Servers) -> Result<Vec<Proxy>> {
    let addresses = servers.addresses();
    if !servers.name_each_other() {
        return addresses.into_iter().map(|server| Ok(Proxy::start(server)?)).collect();
    }
    let (mut relays, mut proxies) = (Vec::new(), Vec::new());
    for _ in &addresses {
        let relay = TcpListener::bind("127.0.0.1:0").await?;
        proxies.push(Proxy::start(relay.local_addr()?)?);
        relays.push(relay);
    }
    let ports = addresses.iter().map(SocketAddr::port).zip(proxies.iter().map(Proxy::port));
    let book = readdress::Book::new(ports)?;
    for (relay, server) in relays.into_iter().zip(addresses) {
        tokio::spawn(readdress::relay(relay, server, book.clone()));
    }
    Ok(proxies)
}
