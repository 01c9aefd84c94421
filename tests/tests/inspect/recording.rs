//! A deployed program that is run on this thread, with a checkpoint after each feed.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rete_dataflow::{
    Actor, Barrier, Base, History, Message, Plan, PlanMode, Reason, Source, Spec, Target, settle,
};
use rete_tests::harness;
use rete_tests::reference::Record;

pub struct Recording {
    pub plan: Arc<Plan>,
    pub feeds: Vec<Vec<u8>>,
    /// The saved actors after each number of feeds.
    checkpoints: Vec<Vec<Vec<u8>>>,
    /// The output, whose ids count from 1.
    pub items: Vec<String>,
}

pub fn deployed(rules: &str, emit: &[String], mode: PlanMode, shards: u32) -> Arc<Plan> {
    let mut spec = Spec {
        sources: vec![Source { name: "rules.clp".into(), text: rules.into() }],
        emit: emit.to_vec(),
        has_input: true,
        keep_going: true,
        deployed: true,
        mode,
        shards: Some(shards),
        ..Spec::default()
    };
    spec.read_modules(rete_tests::generate::read_module).unwrap();
    Plan::new(&spec, Target { parallelism: 3 }).unwrap_or_else(|error| panic!("{error}"))
}

impl Recording {
    /// `seed` chooses how the input is cut into feeds.
    pub fn new(plan: Arc<Plan>, input: &[Record], seed: u64) -> Self {
        let mut actors = Vec::from_iter(plan.actors().iter().map(|it| Actor::new(&plan, it.id)));
        let (mut feeds, mut checkpoints, mut items) = (Vec::new(), vec![Vec::new()], Vec::new());
        for feed in harness::feeds(plan.program(), input, &mut StdRng::seed_from_u64(seed)) {
            let message = Message::Feed(feed);
            feeds.push(message.encode());
            for report in settle(&mut actors, message).unwrap().reports {
                items.extend(report.lines.items().map(|(_, text)| text.to_owned()));
            }
            let mut parts =
                settle(&mut actors, Message::Barrier(Barrier::default())).unwrap().parts;
            parts.sort();
            checkpoints.push(parts.into_iter().map(|(_, part)| part).collect());
        }
        Self { plan, feeds, checkpoints, items }
    }

    /// Asks a history that has a base after each of these numbers of feeds.
    pub fn ask<T>(
        &self,
        bases: impl IntoIterator<Item = usize>,
        question: impl FnOnce(&History) -> T,
    ) -> T {
        let base = |at: usize| Base {
            plan: None,
            paged: None,
            feeds: at as u64,
            parts: self.checkpoints[at].iter().map(Vec::as_slice).collect(),
        };
        let bases: Vec<_> = bases.into_iter().map(base).collect();
        let feeds =
            self.feeds[bases[0].feeds as usize..].iter().map(|it| (0, it.as_slice())).collect();
        let never = Arc::default();
        question(&History {
            plan: &self.plan,
            bases,
            feeds,
            out_of_time: &never,
            abandoned: &never,
            option: "--history",
        })
    }

    /// Asks a history whose only base is read part by part, with `room` for so many bytes of facts.
    pub fn ask_paged<T>(&self, at: usize, room: u64, question: impl FnOnce(&History) -> T) -> T {
        let parts = &self.checkpoints[at];
        let sizes = Vec::from_iter(parts.iter().map(|it| it.len() as u64));
        let fetch = |id: rete_dataflow::ActorId| Ok(parts[id.0 as usize].clone());
        self.ask([at], |it| {
            let paged = Some(rete_dataflow::Paged { fetch: &fetch, sizes: &sizes, room });
            let base = Base { parts: it.bases[0].parts[..2].to_vec(), paged, ..it.bases[0] };
            question(&History { bases: vec![base], feeds: it.feeds.clone(), ..*it })
        })
    }

    /// A fact as the engine writes it.
    pub fn spelt(&self, fact: &str) -> String {
        let (id, row) = harness::read_fact(self.plan.program(), fact).unwrap();
        self.plan.program().template(id).show(&row)
    }
}

/// `reason` and all behind it.
pub fn walk(reason: &Reason) -> Vec<&Reason> {
    std::iter::once(reason).chain(reason.because.iter().flat_map(walk)).collect()
}
