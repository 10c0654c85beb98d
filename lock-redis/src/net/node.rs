//! One server: its link, the batcher on that link, and its pool.

use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::batch::Batcher;
use super::dialer::Dialer;
use super::failure::{Failure, unavailable};
use super::link::{Greeting, Link};
use super::pool::{Borrowed, Pool, Priority};
use super::queue::{Pending, Queue};
use super::script::{Call, Delivery, Reply};

/// How to make a node, for topologies that find servers as they go.
#[derive(Clone)]
pub(crate) struct Blueprint {
    pub(crate) dialer: Dialer,
    /// A channel named here gets 16 random digits appended, so that each node has its own.
    pub(crate) greeting: Greeting,
    pub(crate) replicas: u16,
    pub(crate) pool_size: usize,
    pub(crate) application_pool: Option<deadpool_redis::Pool>,
    /// Notified whenever any node fails.
    pub(crate) trouble: Arc<Notify>,
}

pub(crate) struct Node {
    pub(crate) link: Arc<Link>,
    queue: Arc<Queue>,
    pool: Pool,
    batcher: AbortOnDropHandle<()>,
}

impl Blueprint {
    /// Makes a node, which connects when it is first used.
    pub(crate) fn node(&self, address: Address) -> Result<Arc<Node>, Failure> {
        let mut greeting = self.greeting.clone();
        if let Greeting::Subscribe(channel, _) = &mut greeting {
            // Not `fastrand`, which an application may have seeded alike in every process.
            channel.push_str(&leasehold_api::backend::Owner::random().token()[16..]);
        }
        let connections = match &self.application_pool {
            Some(pool) => pool.clone(),
            None => Pool::connections(&address, &self.dialer, self.pool_size)?,
        };
        let (timeout, trouble) = (self.dialer.timeout, self.trouble.clone());
        let pool = Pool::new(address.clone(), connections, timeout, trouble.clone());
        let link = Link::new(address, self.dialer.clone(), greeting, trouble);
        let queue = Arc::<Queue>::default();
        let batcher = Batcher {
            link: link.clone(),
            queue: queue.clone(),
            pool: pool.clone(),
            replicas: self.replicas,
            replication_limit: (timeout / 2).as_millis().max(1),
        };
        let batcher = AbortOnDropHandle::new(tokio::spawn(batcher.run()));
        Ok(Arc::new(Node { link, queue, pool, batcher }))
    }
}

impl Node {
    pub(crate) fn address(&self) -> &Address {
        &self.link.address
    }

    /// Queues an operation at once, before the future is polled.
    pub(crate) fn call(
        &self,
        call: Call,
        delivery: Delivery,
    ) -> impl Future<Output = Result<Reply, Failure>> + Send + use<'_> {
        let (reply, answer) = oneshot::channel();
        let is_served = !self.batcher.is_finished();
        if is_served {
            self.queue.push(Pending { call, delivery, reply });
        }
        async move {
            if !is_served {
                return Err(unavailable("the runtime that connected to Redis has shut down").into());
            }
            answer.await.unwrap_or_else(|_| Err(self.link.lost()))
        }
    }

    pub(crate) async fn borrow(&self, priority: Priority) -> Result<Borrowed, Failure> {
        self.pool.borrow(priority).await
    }
}
