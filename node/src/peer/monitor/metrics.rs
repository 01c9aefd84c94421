//! This peer's totals in Prometheus's text format. A scrape asks no other peer.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use rete_dataflow::time::{NO_TIME, SECOND, from_nanos};
use rete_protocol::state::Program;

use super::status::status;
use crate::api::{Health, Status};
use crate::peer::jobs::output_metrics::{BOUNDS, Latency};
use crate::peer::jobs::{Jobs, measuring};

type Labels<'a> = &'a [(&'a str, &'a str)];

/// By name. It is filled anew for each scrape, so what has gone leaves no series behind.
#[derive(Default)]
struct Families(BTreeMap<String, MetricFamily>);

impl Families {
    fn add(&mut self, name: &str, help: &str, kind: MetricType, labels: Labels, mut it: Metric) {
        let family = self.0.entry(name.into()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("rete_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        it.set_label(labels.iter().map(pair).collect());
        family.mut_metric().push(it);
    }

    fn gauge(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let (mut metric, mut gauge) = (Metric::default(), Gauge::default());
        gauge.set_value(value);
        metric.set_gauge(gauge);
        self.add(name, help, MetricType::GAUGE, labels, metric);
    }

    fn counter(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let (mut metric, mut counter) = (Metric::default(), Counter::default());
        counter.set_value(value);
        metric.set_counter(counter);
        self.add(name, help, MetricType::COUNTER, labels, metric);
    }

    fn histogram(&mut self, name: &str, help: &str, labels: Labels, latency: &Latency) {
        let (mut metric, mut histogram, mut below) = (Metric::default(), Histogram::default(), 0);
        let bucket = |(&bound, count): (&f64, &u64)| {
            let mut bucket = Bucket::default();
            below += count;
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(below);
            bucket
        };
        histogram.set_bucket(BOUNDS.iter().zip(&latency.counts).map(bucket).collect());
        histogram.set_sample_count(latency.counts.iter().sum());
        histogram.set_sample_sum(latency.seconds);
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, labels, metric);
    }
}

/// The body of `GET /metrics`.
pub fn metrics(jobs: &Jobs) -> prometheus::Result<String> {
    let (mut all, status) = (Families::default(), status(jobs));
    of_peer(&mut all, jobs, &status);
    of_work(&mut all, jobs);
    of_mesh(&mut all, &status);
    TextEncoder::new().encode_to_string(&all.0.into_values().collect::<Vec<_>>())
}

fn of_peer(all: &mut Families, jobs: &Jobs, status: &Status) {
    let version = env!("CARGO_PKG_VERSION");
    let labels = [("peer", &*status.peer), ("mesh", &status.mesh), ("version", version)];
    all.gauge("peer_info", "Who this peer is.", &labels, 1.0);
    let leads = status.leader.as_ref() == Some(&status.peer);
    all.gauge("peer_is_leader", "Whether this peer leads.", &[], leads.into());
    all.gauge(
        "peer_threads",
        "Threads that match rules.",
        &[],
        jobs.cluster.setup.profile.threads.into(),
    );
    let busy = jobs.cluster.setup.pool.spent().busy.as_secs_f64();
    all.counter("peer_busy_seconds_total", "Processor time of all actors here.", &[], busy);
    let counters = jobs.counters();
    for (name, help, value) in [
        ("frames_sent_total", "Segments sent for the first time.", counters.frames_sent),
        ("sent_bytes_total", "The payload of those segments.", counters.bytes_sent),
        ("frames_resent_total", "Segments sent again.", counters.frames_resent),
        ("frames_skipped_total", "Segments sent again without events.", counters.frames_skipped),
        ("frames_dropped_total", "Segments thrown away here.", counters.frames_dropped),
        ("frames_duplicate_total", "Segments received twice.", counters.frames_duplicate),
    ] {
        all.counter(name, help, &[], value as f64);
    }
}

/// What programs and actors have done here.
fn of_work(all: &mut Families, jobs: &Jobs) {
    let state = jobs.cluster.state();
    for (epoch, totals) in measuring::totals(jobs) {
        let Some(program) = state.programs.get(&epoch.program) else { continue };
        let labels = [("program", &*program.config.name)];
        for (name, help, value) in [
            ("records_total", "Records that the gate has taken here.", totals.records),
            ("firings_total", "Firings that the output has passed here.", totals.firings),
            ("output_items_total", "Items that the output has released here.", totals.items),
            ("rejects_total", "Rejects that the output has released here.", totals.rejects),
            ("late_events_total", "Events that were matched after their time.", totals.late),
        ] {
            all.counter(name, help, &labels, value as f64);
        }
        for (name, help, counts) in [
            ("missed_events_total", "Late events that a rule may have missed.", &totals.missed),
            ("rule_errors_total", "Tests and actions of a rule that have failed.", &totals.errors),
        ] {
            for (rule, &count) in counts {
                all.counter(name, help, &[labels[0], ("rule", rule)], count as f64);
            }
        }
        let help = "From the arrival of a feed at a peer until it has passed the output here.";
        all.histogram("latency_seconds", help, &labels, &totals.latency);
    }
    for (epoch, actor, metrics) in jobs.live_actors() {
        let Some(program) = state.running(epoch) else { continue };
        let name = &program.actors[actor as usize].name;
        let (labels, gauge) =
            ([("program", &*program.config.name), ("actor", name)], metrics.gauge);
        let busy = metrics.busy.as_secs_f64();
        all.counter("actor_busy_seconds_total", "Processor time of an actor here.", &labels, busy);
        for (name, help, value) in [
            ("actor_facts", "Facts that an actor holds.", gauge.facts),
            ("actor_memory_bytes", "Roughly the size of its facts and matches.", gauge.bytes),
            ("actor_ready_changes", "Changes that an actor could apply now.", gauge.ready),
        ] {
            all.gauge(name, help, &labels, value as f64);
        }
        let time = gauge.frontier.stamp.time;
        if time != NO_TIME {
            let seconds = from_nanos(time, SECOND);
            all.gauge("actor_clock_seconds", "The event time of its frontier.", &labels, seconds);
        }
        if actor == Program::OUTPUT {
            let feeds =
                jobs.cluster.applied.read(|it| it.input(epoch.program).map_or(0, |it| it.end()));
            let waiting = feeds.saturating_sub(gauge.frontier.feeds) as f64;
            all.gauge("waiting_feeds", "Stored feeds that have not passed.", &labels[..1], waiting);
        }
    }
}

/// What the log says, which is the same on every peer.
fn of_mesh(all: &mut Families, status: &Status) {
    let alive = status.peers.iter().filter(|it| it.alive).count();
    for (state, count) in [("alive", alive), ("lost", status.peers.len() - alive)] {
        all.gauge("mesh_peers", "Members of the mesh.", &[("state", state)], count as f64);
    }
    let (has_leader, counters) = (status.leader.is_some(), status.counters);
    all.gauge("mesh_has_leader", "Whether a leader has a majority.", &[], has_leader.into());
    all.counter("mesh_moves_total", "Actors that have moved.", &[], counters.moves as f64);
    all.counter("mesh_splits_total", "Times that shards were split.", &[], counters.splits as f64);
    all.counter("mesh_merges_total", "Times that shards were merged.", &[], counters.merges as f64);
    let help = "Times that a program went back to its checkpoint.";
    all.counter("mesh_recoveries_total", help, &[], counters.recoveries as f64);
    for program in &status.programs {
        let (labels, runs) = ([("program", &*program.name)], program.stopped.is_none());
        all.gauge(
            "mesh_program_running",
            "Whether a program has not stopped.",
            &labels,
            runs.into(),
        );
        let bytes = program.checkpoint_bytes as f64;
        all.gauge("mesh_checkpoint_bytes", "The size of its checkpoint.", &labels, bytes);
        for (kind, connectors) in [("input", &program.inputs), ("sink", &program.sinks)] {
            // Names have no credentials, so two of them may be equal.
            for (index, connector) in connectors.iter().enumerate() {
                let index = index.to_string();
                let labels =
                    [labels[0], ("kind", kind), ("index", &index), ("connector", &connector.name)];
                let fails = matches!(connector.state, Health::Failing | Health::Refused);
                all.gauge(
                    "mesh_connector_failing",
                    "Whether its last try failed.",
                    &labels,
                    fails.into(),
                );
                if let Some(count) = connector.dead_letters {
                    let help = "Facts that a sink has refused for good.";
                    all.gauge("mesh_sink_dead_letters", help, &labels, count as f64);
                }
                if let (Some(lag), None) = (connector.behind, connector.missed) {
                    let help = "Records in Kafka that a subscription has not got to.";
                    all.gauge("mesh_input_lag_records", help, &labels, lag as f64);
                }
                if let Some((behind, missed)) = connector.behind.zip(connector.missed) {
                    let help = "Items that a sink has not got to.";
                    all.gauge("mesh_sink_behind_items", help, &labels, behind as f64);
                    let help = "Items that were dropped before a sink got to them.";
                    all.counter("mesh_sink_missed_items_total", help, &labels, missed as f64);
                }
            }
        }
    }
}
