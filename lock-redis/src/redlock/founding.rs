//! Tells a new set, which may vote at once, from one whose nodes have forgotten.
//!
//! A set is new only if every node answers and none has a marker. Its founder marks every node
//! `new`, and only then enlists them. So a client that starts half way through finds either no node
//! enlisted, and joins in, or every node marked.

use futures_util::future::{join_all, try_join_all};
use leasehold_api::{Error, ErrorKind};

use super::poll::Poll;
use super::set::{Answer, GRACE, Redlock, Vote};
use crate::health::{self, Needs};

impl Redlock {
    pub(crate) async fn join(&self) -> Result<(), Error> {
        let needs = Needs { cluster: false, scripts: true };
        let checks = self.nodes.iter().map(|node| health::admit(node, &self.keys, needs));
        let checked = Poll::take(&self.nodes, checks, GRACE, Poll::is_complete).await;
        // A node that is down may come back. One that is set up wrongly will not mend itself.
        if let Some(refusal) = checked.refusal() {
            return Err(refusal.clone());
        }
        if !checked.has_majority() {
            return Err(checked.no_majority(" answered"));
        }
        if !self.restart_guard {
            return Ok(());
        }

        let marker = self.keys.redlock_marker();
        let is_in_use = |survey: &Poll<Vote>| survey.votes(Answer::Yes) > 0;
        if is_in_use(&self.poll("survey", &marker, "", GRACE, is_in_use).await) {
            // The sooner a node is found to have forgotten, the sooner it votes again.
            self.poll("enlist", &marker, "", GRACE, Poll::is_complete).await;
            return Ok(());
        }
        // Asked again with no grace period: only the silence of a node can make this fail.
        let run_ids: Vec<_> = self.nodes.iter().map(|node| node.link.tag()).collect();
        let survey = join_all(self.nodes.iter().map(|node| self.ask(node, "survey", &marker, "")));
        let survey = survey.await;
        if survey.iter().flatten().any(|vote| vote.answer == Answer::Yes) {
            return Ok(());
        }
        if let Some(Err(cause)) = survey.into_iter().find(Result::is_err) {
            let message = format!(
                "these Redlock nodes have never been used or have all lost their data, so every \
                 one must answer before the first lock (or set restart_guard=off): {cause}"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let founding = self.nodes.iter().zip(run_ids).map(|(node, run_id)| {
            let surveyed = run_id.or_else(|| node.link.tag()).unwrap_or_default();
            self.ask(node, "found", &marker, &surveyed)
        });
        try_join_all(founding).await?;
        try_join_all(self.nodes.iter().map(|node| self.ask(node, "enlist", &marker, ""))).await?;
        Ok(())
    }
}
