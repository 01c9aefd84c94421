//! Which members vote.

use std::collections::BTreeSet;

use crate::MemberId;

/// The voters that the mesh should have: the most of 1, 3 or 5 that its members allow.
///
/// `staying` holds the members that are not leaving, in order of joining, and whether each is
/// alive. A lost voter is replaced if a live member has no vote, and otherwise keeps its own, as it
/// may come back. The leader and the present voters keep their votes where they can, so that a
/// newcomer causes no election. Only a voter's leaving makes them fewer, so that the folders of
/// those that are away still count.
pub fn choose(
    staying: &[(MemberId, bool)],
    leader: MemberId,
    present: &BTreeSet<MemberId>,
) -> BTreeSet<MemberId> {
    let mut ranked = staying.to_vec();
    ranked.retain(|(id, alive)| *alive || present.contains(id));
    ranked.sort_by_key(|(id, alive)| (!alive, *id != leader, !present.contains(id)));
    let alive = ranked.iter().filter(|(_, alive)| *alive).count();
    let fits = |count: &usize| {
        *count <= ranked.len()
            && (*count <= alive || (*count <= present.len() && 2 * alive > *count))
    };
    let count = [5, 3, 1].into_iter().find(fits).unwrap_or(0);
    if count < present.len() && present.iter().all(|id| staying.iter().any(|it| it.0 == *id)) {
        return present.clone();
    }
    ranked.into_iter().take(count).map(|(id, _)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The members with numbers from 10 are lost.
    fn chosen(staying: &[u64], leader: u64, present: &[u64]) -> Vec<u64> {
        let alive: Vec<_> = staying.iter().map(|&id| (MemberId(id), id < 10)).collect();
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
    fn a_lost_voter_keeps_its_vote_unless_another_can_take_it() {
        assert_eq!(chosen(&[1, 2, 10, 4, 5], 5, &[10, 4, 5]), [1, 4, 5]);
        assert_eq!(chosen(&[10, 2, 3], 3, &[10, 2, 3]), [2, 3, 10]);
        assert_eq!(chosen(&[1, 2, 10], 1, &[1]), [1]);
    }

    #[test]
    fn voters_that_are_away_never_make_them_fewer() {
        assert_eq!(chosen(&[10, 11, 3], 3, &[10, 11, 3]), [3, 10, 11]);
        assert_eq!(chosen(&[10, 11, 12, 4, 5], 4, &[10, 11, 12, 4, 5]).len(), 5);
        assert_eq!(chosen(&[10, 2], 10, &[10]), [2]);
    }

    #[test]
    fn a_leaving_voter_hands_on_its_vote() {
        assert_eq!(chosen(&[2, 3], 3, &[1, 2, 3]), [3]);
        assert_eq!(chosen(&[2], 1, &[1]), [2]);
        assert_eq!(chosen(&[2, 10], 1, &[1, 2, 10]), [2]);
    }
}
