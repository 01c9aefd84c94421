//! Which members vote.

use std::collections::BTreeSet;

use crate::MemberId;

/// The voters that the mesh should have: the most of 1, 3 or 5 that its live members allow.
///
/// `alive` is in order of joining. The leader and the present voters keep their votes where they
/// can, so that a newcomer causes no election.
pub fn choose(
    alive: &[MemberId],
    leader: MemberId,
    present: &BTreeSet<MemberId>,
) -> BTreeSet<MemberId> {
    let count = match alive.len() {
        0..=2 => 1,
        3..=4 => 3,
        _ => 5,
    };
    let mut ranked = alive.to_vec();
    ranked.sort_by_key(|id| (*id != leader, !present.contains(id)));
    ranked.into_iter().take(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(alive: &[u64], leader: u64, present: &[u64]) -> Vec<u64> {
        let alive: Vec<_> = alive.iter().copied().map(MemberId).collect();
        let present = present.iter().copied().map(MemberId).collect();
        choose(&alive, MemberId(leader), &present).iter().map(|id| id.0).collect()
    }

    #[test]
    fn one_three_or_five_vote() {
        assert_eq!(chosen(&[1, 2], 1, &[1]), [1]);
        assert_eq!(chosen(&[1, 2, 3, 4], 1, &[1]), [1, 2, 3]);
        assert_eq!(chosen(&[1, 2, 3, 4, 5, 6, 7], 1, &[1, 2, 3]), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn only_a_lost_voter_is_replaced() {
        assert_eq!(chosen(&[1, 2, 4, 5], 5, &[3, 4, 5]), [1, 4, 5]);
        assert_eq!(chosen(&[2, 3], 3, &[1, 2, 3]), [3]);
    }
}
