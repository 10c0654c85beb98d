//! Script calls that can be merged into one.

use std::sync::Arc;

use redis::{Cmd, Value};

use super::gate::Pass;
use super::pool::Priority;

/// How a script's calls are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handling {
    /// Behind urgent calls, and followed by WAIT if the node wants replicas.
    Replicated,
    UrgentReplicated,
    Urgent,
    /// Urgent, and sent even if the caller has stopped waiting for the reply.
    Detached,
}

pub(crate) struct Script {
    source: &'static str,
    hash: String,
    pub(super) handling: Handling,
}

impl Script {
    pub(crate) fn new(source: &'static str, handling: Handling) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into(), handling }
    }

    pub(super) fn priority(&self) -> Priority {
        if self.handling == Handling::Replicated { Priority::Ordinary } else { Priority::Urgent }
    }

    pub(super) fn is_replicated(&self) -> bool {
        matches!(self.handling, Handling::Replicated | Handling::UrgentReplicated)
    }
}

/// One operation. Those with the same script and slot can share a call.
pub(crate) struct Call {
    pub(crate) script: &'static Script,
    pub(crate) slot: u16,
    /// The first keys of the call, which are the same for every operation in it.
    pub(crate) common_keys: Arc<[String]>,
    pub(crate) key: String,
    pub(crate) companion: Option<String>,
    pub(crate) argument: String,
    /// Appended to the argument, unless the operation before had the same.
    pub(crate) terms: String,
    /// Held until the server has answered.
    #[expect(dead_code, reason = "it is kept for when it is dropped")]
    pub(crate) pass: Option<Pass>,
}

/// How an operation is sent when its slot is being migrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Batched,
    /// Another operation's keys may be on the other node.
    Alone,
    /// Alone, and after ASKING.
    Asking,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) value: Value,
    /// Whether as many replicas as the node wants have the write.
    pub(crate) replicated: bool,
}

/// Merges operations into one command. `by_hash` sends EVALSHA; EVAL also teaches the server the
/// script, which spares SCRIPT LOAD and the right to it.
pub(super) fn merge<'a>(
    calls: impl ExactSizeIterator<Item = &'a Call> + Clone,
    tag: &str,
    by_hash: bool,
) -> Option<Cmd> {
    let (first, count) = (calls.clone().next()?, calls.len());
    let keys = first.common_keys.len() + count * (1 + usize::from(first.companion.is_some()));
    let mut command = Cmd::with_capacity(keys + count + 4, 256 + count * 128);
    match by_hash {
        true => command.arg("EVALSHA").arg(&first.script.hash),
        false => command.arg("EVAL").arg(first.script.source),
    };
    command.arg(keys);
    let companions = calls.clone().filter_map(|call| call.companion.as_ref());
    for key in first.common_keys.iter().chain(calls.clone().map(|call| &call.key)).chain(companions)
    {
        command.arg(key);
    }
    command.arg(tag);
    let mut terms = "";
    for call in calls {
        if call.terms == terms {
            command.arg(&call.argument);
        } else {
            terms = &call.terms;
            command.arg([call.argument.as_str(), terms].concat());
        }
    }
    Some(command)
}
