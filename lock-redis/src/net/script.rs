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
    pub(crate) words: Words,
    /// Held until the server has answered.
    #[expect(dead_code, reason = "it is kept for when it is dropped")]
    pub(crate) pass: Option<Pass>,
}

/// An operation's key, companion key (or nothing), argument and terms, in one allocation. The terms
/// are appended to the argument, unless the operation before had the same.
pub(crate) struct Words {
    text: String,
    ends: [usize; 3],
}

impl Words {
    /// Each function appends one word.
    pub(crate) fn new(writers: [&dyn Fn(&mut String); 4]) -> Self {
        let mut text = String::with_capacity(160);
        let [key, companion, argument, _] = writers.map(|write| {
            write(&mut text);
            text.len()
        });
        Self { text, ends: [key, companion, argument] }
    }

    fn key(&self) -> &str {
        &self.text[..self.ends[0]]
    }

    fn companion(&self) -> Option<&str> {
        Some(&self.text[self.ends[0]..self.ends[1]]).filter(|key| !key.is_empty())
    }

    fn terms(&self) -> &str {
        &self.text[self.ends[2]..]
    }

    fn argument(&self, with_terms: bool) -> &str {
        &self.text[self.ends[1]..if with_terms { self.text.len() } else { self.ends[2] }]
    }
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
    let keys =
        first.common_keys.len() + count * (1 + usize::from(first.words.companion().is_some()));
    let mut command = Cmd::with_capacity(keys + count + 4, 256 + count * 128);
    match by_hash {
        true => command.arg("EVALSHA").arg(&first.script.hash),
        false => command.arg("EVAL").arg(first.script.source),
    };
    command.arg(keys);
    let words = calls.map(|call| &call.words);
    command.arg(&*first.common_keys);
    for key in words.clone().map(Words::key).chain(words.clone().filter_map(Words::companion)) {
        command.arg(key);
    }
    command.arg(tag);
    let mut terms = "";
    for words in words {
        command.arg(words.argument(std::mem::replace(&mut terms, words.terms()) != words.terms()));
    }
    Some(command)
}
