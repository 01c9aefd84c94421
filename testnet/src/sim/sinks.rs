//! The webhooks of a simulated deployed program. In the fault period they fail, hang, lose their answers and
//! go down for a while. Some facts they refuse for good, until these are sent again at the end.
//!
//! Each must get every fact of its template, in order, under one key. Output leaves memory after a few
//! bytes, and input is refused after a few more, so that small programs reach both.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{LineKind, Spec};
use rete_node::connect::Settings;
use rete_node::peer::{HttpServer, OutputSetup};
use rete_protocol::state::Delivery;
use rete_tests::harness::Outcome;
use serde_json::Value;

use super::client::{Call, ClientContext};
use super::senders::NAME;

/// What every simulated peer is set up with.
pub const OUTPUT: OutputSetup =
    OutputSetup { undelivered: 4000, segment: 400, in_memory: 500, receiver: Some(receive) };

const MOST_SINKS: usize = 2;
const URL: &str = "http://sink.invalid/";
/// Each fact costs a round of the log if it is refused, so only the first few of them may be.
const REFUSED_BELOW: u64 = 200;

thread_local! {
    /// A seed runs on one thread, and so do all its peers.
    static RECEIVERS: RefCell<Receivers> = RefCell::new(Receivers::new(0));
}

struct Receivers {
    rng: StdRng,
    has_faults: bool,
    is_down: bool,
    /// By URL and id.
    facts: BTreeMap<String, BTreeMap<u64, Received>>,
    /// The first thing that should not have happened.
    wrong: Option<String>,
}

struct Received {
    fact: Value,
    key: String,
    is_taken: bool,
}

impl Receivers {
    fn new(seed: u64) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        Self { rng, has_faults: false, is_down: false, facts: BTreeMap::new(), wrong: None }
    }

    fn take(&mut self, url: &str, key: &str, body: &[u8]) -> Result<u16, String> {
        let mut fact: Value = serde_json::from_slice(body).map_err(|it| it.to_string())?;
        let id = fact.as_object_mut().and_then(|it| it.remove("@id")?.as_u64());
        let id = id.ok_or("a sink got a fact without an id")?;
        let (facts, is_resent) =
            (self.facts.entry(url.into()).or_default(), key.matches('-').count() > 1);
        if !facts.contains_key(&id) && facts.keys().next_back() > Some(&id) {
            return Err(format!("{url} got item {id} after a later one"));
        }
        let new = || Received { fact: fact.clone(), key: key.into(), is_taken: false };
        let known = facts.entry(id).or_insert_with(new);
        if known.fact != fact || !is_resent && known.key != key {
            return Err(format!(
                "{url} got item {id} as {} and as {fact}, under {} and {key}",
                known.fact, known.key
            ));
        }
        let is_refused = id % 5 == 3 && id < REFUSED_BELOW && !is_resent;
        known.is_taken |= !is_refused;
        Ok(if is_refused { 400 } else { 200 })
    }
}

fn receive(url: &str, key: &str, body: &[u8]) -> (Duration, Option<u16>) {
    RECEIVERS.with_borrow_mut(|all| {
        let fault = if all.has_faults { all.rng.random_range(0..20) } else { u32::MAX };
        if all.has_faults && all.is_down || fault < 3 {
            return (Duration::ZERO, Some([401, 404, 429, 503][all.rng.random_range(0..4)]));
        }
        let status = all.take(url, key, body).map_err(|why| _ = all.wrong.get_or_insert(why)).ok();
        match fault {
            3 => (Duration::ZERO, None),
            4 => (Duration::from_secs(4), status),
            _ => (Duration::ZERO, status),
        }
    })
}

pub struct Sinks {
    templates: Vec<String>,
    is_connected: bool,
    connecting: Call<()>,
    resending: Call<usize>,
    /// The facts that each sink is owed, once the output has been read.
    owed: Option<Vec<Vec<Value>>>,
    /// When they are next looked for.
    next_look: Duration,
}

impl Sinks {
    pub fn new(spec: &Spec, delivery: Delivery) -> Self {
        // What `best-effort` loses in a replay differs from what it lost before.
        let count = if delivery == Delivery::Confirmed { MOST_SINKS } else { 0 };
        let templates: Vec<_> = spec.emit.iter().take(count).cloned().collect();
        RECEIVERS.set(Receivers::new(spec.sources[0].text.len() as u64));
        let (is_connected, (connecting, resending, owed, next_look)) =
            (templates.is_empty(), Default::default());
        Self { templates, is_connected, connecting, resending, owed, next_look }
    }

    /// Gives the deployed program its sinks, and them their faults. True once it has them.
    pub fn poll(&mut self, context: &mut ClientContext, has_faults: bool) -> Result<bool, String> {
        RECEIVERS.with_borrow_mut(|all| {
            (all.has_faults, all.is_down) = (has_faults, all.is_down ^ all.rng.random_bool(0.003));
            all.wrong.clone().map_or(Ok(()), Err)
        })?;
        if !self.is_connected {
            let routes =
                self.templates.iter().enumerate().map(|(at, it)| format!("{it}={URL}{at}").parse());
            let settings =
                Settings { sinks: routes.collect::<Result<_, _>>()?, ..Settings::default() };
            let connect = async move |server: HttpServer| server.connect(NAME, settings, 0).await;
            self.is_connected = self.connecting.poll(context, connect)?.is_some();
        }
        Ok(self.is_connected)
    }

    /// Asks for the dead letters again. True once each sink has taken all of its facts in `output`.
    pub fn settle(
        &mut self,
        context: &mut ClientContext,
        output: &Outcome,
    ) -> Result<bool, String> {
        self.poll(context, false)?;
        if context.now < self.next_look {
            return Ok(false);
        }
        let owed = self.owed.get_or_insert_with(|| {
            let emitted = output.lines.iter().filter(|(line, _)| line.kind == LineKind::Emitted);
            let facts: Vec<Value> =
                emitted.flat_map(|(_, text)| text.lines()).flat_map(str::parse).collect();
            let of = |template: &String| {
                facts.iter().filter(|it| it["@type"] == **template).cloned().collect()
            };
            self.templates.iter().map(of).collect()
        });
        let mut has_all = true;
        for (at, owed) in owed.iter().enumerate() {
            has_all &= RECEIVERS.with_borrow(|all| {
                let got =
                    all.facts.get(&format!("{URL}{at}")).into_iter().flat_map(BTreeMap::values);
                let pairs: Vec<_> = got.zip(owed).collect();
                match pairs.iter().find(|(got, owed)| got.fact != **owed) {
                    Some((got, owed)) => Err(format!("a sink got {} in place of {owed}", got.fact)),
                    None => Ok(pairs.len() == owed.len() && pairs.iter().all(|it| it.0.is_taken)),
                }
            })?;
        }
        let resend = async |server: HttpServer| server.resend(NAME, None).await;
        if !has_all && self.resending.poll(context, resend)?.is_some() {
            self.next_look = context.now + Duration::from_millis(500);
        }
        Ok(has_all)
    }

    /// How many facts each sink has taken, of those that it has seen.
    pub fn progress(&self) -> String {
        let count = |facts: &BTreeMap<u64, Received>| {
            (facts.values().filter(|it| it.is_taken).count(), facts.len())
        };
        let counts = RECEIVERS.with_borrow(|all| Vec::from_iter(all.facts.values().map(count)));
        format!("delivered {counts:?}")
    }
}
