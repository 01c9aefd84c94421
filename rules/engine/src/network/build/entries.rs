//! Decides what a network keeps of the facts of each template.

use rete_program::{Program, TemplateKind};

use crate::network::{Network, Role, Target};

/// Works out how long the facts of each template are needed, and whether duplicates must be found.
pub(super) fn describe_entries(program: &Program, repeats: &[bool], network: &mut Network) {
    fn only_fires(network: &Network, outlet: u32) -> bool {
        network.outlets[outlet as usize].iter().all(|target| match target {
            Target::Filter(_, next) => only_fires(network, *next),
            Target::Tap(_) | Target::Ask(_) => false,
            Target::Store(memory) => {
                matches!(network.memories[*memory as usize].role, Role::Activation(_))
            }
        })
    }
    let mut lifetimes = Vec::new();
    for (template, id) in program.templates.iter().zip(0..) {
        let entry = &network.entries[id as usize];
        let alphas: Vec<_> =
            entry.alphas.iter().map(|&alpha| &network.alphas[alpha as usize]).collect();
        let joined = alphas.iter().any(|alpha| {
            alpha.memory.is_some()
                || !alpha.memories.is_empty()
                || !only_fires(network, alpha.outlet)
        });
        // Equal matches of a question must each count.
        let keeps_all = network.keeps_all && !template.is_question_row;
        let needed = template.kind != TemplateKind::Hidden
            && (!alphas.is_empty() || keeps_all || entry.keeper.is_some());

        let entry = &mut network.entries[id as usize];
        entry.looked_up = needed && !repeats[id as usize];
        // A late event must find the newer one of its key, whatever that has matched.
        let supersedes = program.is_live && template.timing.is_some() && !template.key.is_empty();
        entry.keeps_unmatched |= keeps_all || entry.keeper.is_some() || needed && supersedes;
        entry.transient = entry.has_views && repeats[id as usize] && !entry.keeps_unmatched;
        entry.remembered = entry.looked_up || joined || entry.keeps_unmatched;
        if let Some(lifetime) = template.timing.and_then(|timing| timing.expires).filter(|_| needed)
        {
            let known = lifetimes.iter().position(|&other| other == lifetime);
            entry.lifetime = known.unwrap_or(lifetimes.len()) as u32;
            lifetimes.extend(known.is_none().then_some(lifetime));
        }
    }
    network.lifetimes = lifetimes.len();
}
