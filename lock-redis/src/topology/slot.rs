//! Redis Cluster's hash slots.

use std::sync::LazyLock;

const SLOTS: u16 = 16_384;

/// A key's slot. If it has a hash tag, a non-empty part in braces, only that counts.
pub(crate) fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS
}

/// The smallest number that hashes to a slot. As a hash tag it puts a key beside any other, where
/// wrapping that other key in braces would fail if it has braces of its own.
pub(crate) fn tag_for(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        for number in (0..=109_757_u32).rev() {
            tags[usize::from(slot_of(&number.to_string()))] = number;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS {
            assert_eq!(slot_of(&format!("a{{{}}}b}}{{", tag_for(slot))), slot);
        }
    }
}
