//! Makes the copies of feeds and checkpoints, and tells whether the mesh has enough of them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rete_protocol::MemberId;
use rete_protocol::replicas::{self, COPIES, Holders};
use tokio::time::{Instant, timeout_at};

use super::part::Cluster;

/// The members that are asked in turn to keep the data that `seed` stands for. A sole voter must have all.
pub fn candidates(cluster: &Cluster, seed: u64, first: &[MemberId]) -> Vec<MemberId> {
    let mut first = first.to_vec();
    if let [only] = cluster.voters()[..] {
        first.push(only);
    }
    let mut members = replicas::candidates(&cluster.state(), seed, &first);
    members.retain(|&id| !cluster.membership.is_gone(id));
    members
}

/// Has each item kept by the first of its `candidates` that can. `keep` asks one member to keep some items.
/// Once it has waited for `patience`, it also asks others, and makes do with as few copies as are safe.
pub async fn replicate<F: Future<Output = Result<()>>>(
    cluster: &Cluster,
    candidates: Vec<Vec<MemberId>>,
    patience: Duration,
    keep: impl Fn(MemberId, Vec<usize>) -> F,
) -> Result<Vec<Holders>> {
    let (voters, mut deadline, mut is_patient) =
        (cluster.voters(), Instant::now() + patience, true);
    let (mut holders, mut awaited) =
        (vec![Holders::new(); candidates.len()], vec![Holders::new(); candidates.len()]);
    let (mut candidates, mut answers) =
        (Vec::from_iter(candidates.into_iter().map(Vec::into_iter)), FuturesUnordered::new());
    let are_safe = |holders: &[Holders]| holders.iter().all(|it| replicas::is_safe(it, &voters));
    while is_patient || !are_safe(&holders) {
        let mut asks = BTreeMap::<MemberId, Vec<usize>>::new();
        for (item, rest) in candidates.iter_mut().enumerate() {
            for id in rest.take(COPIES.saturating_sub(holders[item].len() + awaited[item].len())) {
                awaited[item].insert(id);
                asks.entry(id).or_default().push(item);
            }
        }
        for (id, items) in asks {
            let kept = keep(id, items.clone());
            answers.push(async move { (id, items, kept.await) });
        }
        match timeout_at(deadline, answers.next()).await {
            Ok(None) => break,
            Ok(Some((id, items, kept))) => {
                for item in items {
                    awaited[item].remove(&id);
                    holders[item].extend(kept.is_ok().then_some(id));
                }
            }
            Err(_) => {
                awaited.iter_mut().for_each(Holders::clear);
                (deadline, is_patient) = (deadline + patience, false);
            }
        }
    }
    ensure!(are_safe(&holders), "too few peers have kept a copy");
    ensure!(cluster.voters() == voters, "the voters have changed");
    Ok(holders)
}

/// Whether all that this peer keeps has enough copies on those that go on.
pub fn is_handed_over(cluster: &Cluster) -> bool {
    let state = cluster.state();
    let members = state.members.iter().filter(|it| it.keeps_copies()).map(|it| it.profile.id);
    let staying = Holders::from_iter(members.filter(|&id| cluster.is_alive(id)));
    let has_enough = |it: &Holders| it.intersection(&staying).count() >= COPIES.min(staying.len());
    cluster.applied.read(|it| it.holders().filter(|it| it.contains(&cluster.id)).all(has_enough))
}

/// Whether a mesh of three or more could lose any one peer and keep all its data.
pub fn has_spares(cluster: &Cluster) -> bool {
    cluster.applied.read(|it| {
        it.mesh.members.iter().filter(|member| member.keeps_copies()).count() < 3
            || it
                .holders()
                .all(|holders| holders.iter().filter(|&&id| it.mesh.is_alive(id)).count() >= 2)
    })
}
