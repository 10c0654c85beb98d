//! The cases. Each module starts with its list: the rule, the case, and what it needs.

mod acquire;

use crate::case::Spec;

/// Every case. Those that run alone come last, where they hold up no others.
pub(crate) fn all() -> Vec<&'static Spec> {
    let modules = [acquire::CASES];
    let mut all: Vec<&Spec> = modules.into_iter().flatten().collect();
    all.sort_by_key(|spec| spec.runs_alone());
    all
}
