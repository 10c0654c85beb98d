//! Aligned tables, for people.

use leasehold::{Holder, LockInfo};
use unicode_width::UnicodeWidthStr;

use super::human;
use crate::terminal::escape;

const HEADINGS: [&str; 9] =
    ["NAME", "MODE", "FENCE", "HOST", "PID", "HELD", "EXPIRES", "WAITING", "LABEL"];

/// A row for each holder, and one for each lock that has none.
pub(crate) fn locks(locks: &[LockInfo]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    for lock in locks {
        if lock.holders().is_empty() {
            rows.push(row(lock, None));
        }
        rows.extend(lock.holders().iter().map(|holder| row(lock, Some(holder))));
    }
    aligned(rows)
}

fn row(lock: &LockInfo, holder: Option<&Holder>) -> [String; 9] {
    let mode = match holder {
        None => "free".into(),
        Some(holder) if holder.is_foreign() => "foreign".into(),
        Some(holder) => holder.mode().to_string(),
    };
    let cells = [
        Some(lock.name().into()),
        Some(mode),
        holder.and_then(Holder::fence).map(|fence| fence.to_string()),
        holder.and_then(Holder::host).map(String::from),
        holder.and_then(Holder::pid).map(|pid| pid.to_string()),
        holder.and_then(Holder::age).map(human),
        holder.map(|holder| holder.remaining().map_or("never".into(), human)),
        Some(lock.waiting().to_string()),
        holder.and_then(Holder::label).map(String::from),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// Escapes every cell, and pads all but the last of each row to its column's width on a terminal.
pub(crate) fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths).take(N - 1) {
            text += cell;
            text += &" ".repeat(width - cell.width() + 2);
        }
        text += &row[N - 1];
        text.push('\n');
    }
    text
}
