//! Follows the primary that the sentinels name.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leasehold_api::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::net::{Address, Blueprint, Dialer, Failure, Greeting, Link, Listener, Node, invalid};

/// Sentinels announce a switch, but a message can be lost, so they are also asked this often.
const POLL: Duration = Duration::from_secs(1);
/// The least time between two questions to a sentinel.
const REST: Duration = Duration::from_millis(50);

pub(crate) struct Sentinel {
    view: Arc<Mutex<View>>,
    _watchers: JoinSet<()>,
}

/// What one sentinel believes. Each failover raises the epoch.
#[derive(Clone)]
struct Report {
    epoch: u64,
    primary: Address,
}

struct View {
    epoch: u64,
    primary: Arc<Node>,
    latest: Vec<Option<Address>>,
}

/// Makes every watcher ask now.
#[derive(Default)]
struct Alarm(Notify);

impl Listener for Alarm {
    fn message(&self, _: &[u8]) {
        self.0.notify_waiters();
    }

    fn disconnected(&self) {}
}

impl Sentinel {
    pub(crate) async fn connect(
        sentinels: &[Address],
        service: &str,
        dialer: &Dialer,
        blueprint: Blueprint,
    ) -> Result<Self, Error> {
        let alarm = Arc::<Alarm>::default();
        let greeting = Greeting::Subscribe("+switch-master".into(), alarm.clone());
        let link = |address: &Address| {
            Link::new(address.clone(), dialer.clone(), greeting.clone(), Arc::default())
        };
        let links: Vec<_> = sentinels.iter().map(link).collect();

        let Report { epoch, primary } = first_report(&links, service).await?;
        let primary = blueprint.node(primary)?;
        let view = Arc::new(Mutex::new(View { epoch, primary, latest: vec![None; links.len()] }));

        let mut watchers = JoinSet::new();
        for (index, link) in links.into_iter().enumerate() {
            let (view, alarm, blueprint) = (view.clone(), alarm.clone(), blueprint.clone());
            let service = service.to_owned();
            watchers.spawn(async move {
                loop {
                    let rung = alarm.0.notified();
                    if let Ok(report) = ask(&link, &service).await {
                        view.lock().hear(index, report, &blueprint);
                    }
                    tokio::time::sleep(REST).await;
                    let _ = tokio::time::timeout(POLL, rung).await;
                }
            });
        }
        watchers.spawn(async move {
            loop {
                blueprint.trouble.notified().await;
                alarm.0.notify_waiters();
            }
        });
        Ok(Self { view, _watchers: watchers })
    }

    pub(crate) fn primary(&self) -> Arc<Node> {
        self.view.lock().primary.clone()
    }
}

impl View {
    /// A sentinel that was cut off names an old primary with an old epoch. Epochs go back only
    /// when the sentinels are set up afresh, and then all of them agree.
    fn hear(&mut self, sentinel: usize, report: Report, blueprint: &Blueprint) {
        self.latest[sentinel] = Some(report.primary.clone());
        let unanimous = self.latest.iter().all(|named| named.as_ref() == Some(&report.primary));
        if report.epoch <= self.epoch && !unanimous {
            return;
        }
        if *self.primary.address() == report.primary {
            self.epoch = self.epoch.max(report.epoch);
        } else if let Ok(node) = blueprint.node(report.primary) {
            tracing::info!(primary = %node.address(), "the sentinels name a new Redis primary");
            self.epoch = report.epoch;
            std::mem::replace(&mut self.primary, node).link.retire();
        }
    }
}

/// The newest report among a majority of the sentinels, or among as many as answer.
async fn first_report(links: &[Arc<Link>], service: &str) -> Result<Report, Error> {
    let mut answers: FuturesUnordered<_> = links.iter().map(|link| ask(link, service)).collect();
    let (mut reports, mut errors) = (Vec::new(), Vec::new());
    while reports.len() <= links.len() / 2
        && let Some(answer) = answers.next().await
    {
        match answer {
            Ok(report) => reports.push(report),
            Err(failure) => errors.push(failure.error),
        }
    }
    let error = errors.into_iter().min_by_key(|error| error.kind() == ErrorKind::Unavailable);
    let newest = reports.into_iter().max_by_key(|report| report.epoch);
    newest.ok_or_else(|| error.unwrap_or_else(|| invalid("no sentinel is named")))
}

async fn ask(link: &Arc<Link>, service: &str) -> Result<Report, Failure> {
    // The epoch is read first, so it is never newer than the address. The first reply has an
    // address too, but keeps the old one until the failover's last step.
    let mut pipeline = redis::pipe();
    pipeline.cmd("SENTINEL").arg("MASTER").arg(service);
    pipeline.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let answer = link.query(pipeline).await.map_err(|failure| {
        let (at, cause) = (&link.address, failure.error.to_string());
        match failure.error.kind() {
            _ if cause.contains("No such master") => {
                invalid(format!("the sentinel at {at} watches no service named {service:?}")).into()
            }
            ErrorKind::Unsupported => invalid(format!("{at} is not a sentinel: {cause}")).into(),
            ErrorKind::Denied => {
                let hint = "sentinels have their own sentinel_user= and sentinel_password=";
                Error::new(ErrorKind::Denied, format!("{cause} ({hint})")).into()
            }
            _ => failure,
        }
    });
    let (state, (host, port)): (std::collections::HashMap<String, String>, (String, u16)) = answer?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    let epoch = epoch.ok_or_else(|| Failure::unexpected(&link.address, "sentinel report"))?;
    Ok(Report { epoch, primary: link.address.neighbour(&host, port) })
}
