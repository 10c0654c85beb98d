//! The results as a Markdown table.

use std::collections::BTreeMap;
use std::fmt;

use crate::check::Counts;
use crate::fault::{Fault, Phase};
use crate::target::Target;

const HEADER: &str = "\
| Target | Check | Fault | Faults | Acquisitions | Overlaps | Fences out of order | Stale writes refused | Accepted writes lost | Slowest recovery |
|---|---|---|--:|--:|--:|--:|--:|--:|--:|";

#[derive(Debug, Default)]
pub(crate) struct Table(BTreeMap<(Target, Phase, Fault), Counts>);

impl Table {
    pub(crate) fn add(&mut self, target: Target, phase: Phase, rows: BTreeMap<Fault, Counts>) {
        self.0.extend(rows.into_iter().map(|(fault, counts)| ((target, phase, fault), counts)));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        let mut totals = BTreeMap::<_, Counts>::new();
        for ((_, phase, _), counts) in &self.0 {
            totals.entry(phase).or_default().add(counts);
        }
        for (phase, counts) in totals {
            row(f, format_args!("**all** | {phase} | all"), &counts)?;
        }
        self.0.iter().try_for_each(|((target, phase, fault), counts)| {
            row(f, format_args!("{target} | {phase} | {fault}"), counts)
        })
    }
}

fn row(f: &mut fmt::Formatter<'_>, heading: fmt::Arguments<'_>, counts: &Counts) -> fmt::Result {
    let Counts { faults, acquisitions, overlaps, out_of_order, refused, lost, .. } = counts;
    let recovery = counts.slowest_recovery.as_secs_f64();
    write!(f, "| {heading} | {faults} | {acquisitions} | {overlaps} | {out_of_order} ")?;
    writeln!(f, "| {refused} | {lost} | {recovery:.1} s |")
}
