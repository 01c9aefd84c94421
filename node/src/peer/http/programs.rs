//! Deploying, rolling back and removing a program, none of which loses anything unless it is forced.

use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::{Plan, Spec};
use rete_protocol::state::{Consent, MeshState, Program, Progress};
use tokio::time::{Instant, sleep, timeout_at};

use super::server::{HttpServer, spec_of};
use super::{deploying, redeploy};
use crate::api::{
    Amendment, ApiError, Cursor, Deployment, POLL, Reading, RunRequest, Setting, Wanted,
};
use crate::connect::{Route, Settings};
use crate::peer::cluster::TICK;
use crate::peer::connectors;
use crate::peer::jobs::saved_reports;
use crate::peer::jobs::target::{Target, busy, within};

/// How long sinks get to deliver what they have, before that counts as a loss.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for records that wait for the lateness. It is longer than a stream takes to become idle.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// Lets `losses` pass if there are none, or if the user has agreed to them.
fn permit(name: &str, losses: &str, consent: Consent) -> Result<(), ApiError> {
    if losses.is_empty() || consent != Consent::Lossless {
        return Ok(());
    }
    Err(ApiError::Lossy(format!(
        "`{name}` stays as it is, or it would have{losses}\n  = help: try again once that is delivered, or add --force to drop it"
    )))
}

/// Whether a sink of `old` is gone from `new`, and no other goes on where it was.
fn is_dropped(sink: &Route, old: &Settings, new: &Settings) -> bool {
    let is_successor = |it: &Route| {
        it.template == sink.template && old.sinks.iter().all(|old| old.key() != it.key())
    };
    !new.sinks.iter().any(|it| it.key() == sink.key() || is_successor(it))
}

impl HttpServer {
    /// Deploys a program, or changes the one that has this name. Says what it has done.
    pub async fn deploy(
        &self,
        name: &str,
        ticket: u64,
        deployment: impl Into<Deployment>,
    ) -> Result<String, ApiError> {
        let Deployment { mut run, consent, keep, remove_emit, connectors: amendment } =
            deployment.into();
        crate::api::parse_name(name).map_err(ApiError::Input)?;
        amendment.set.reading.check().map_err(ApiError::Input)?;
        (run.spec.deployed, run.spec.keep_going, run.spec.has_input) = (true, true, true);
        let earlier = self.latest(name).await?;
        let old = earlier.as_deref().map(connectors::settings).unwrap_or_default();
        let (new, mut emit) = (amendment.apply(old.clone()), Vec::new());
        let is_repeat = earlier.as_ref().is_some_and(|it| it.config.ticket == ticket);
        if let Some(earlier) = &earlier {
            let spec = spec_of(&earlier.config)?.remembered();
            redeploy::keep_options(&mut run, &keep, &spec, earlier.config.delivery);
            emit = spec.emit;
        }
        // What a request that is repeated removes may be gone already.
        if !is_repeat
            && earlier.as_ref().is_none_or(|it| it.changed.as_ref().is_none_or(|it| it.0 != ticket))
        {
            amendment.check(&old).map_err(ApiError::Input)?;
            if let Some(unknown) = remove_emit.iter().find(|it| !emit.contains(it)) {
                return Err(ApiError::Input(format!(
                    "--remove-emit {unknown}: the program does not emit it; `rete show` lists those that it does"
                )));
            }
        }
        emit.retain(|_| keep.contains(&Setting::Emit));
        let (spec, settings) = (run.spec, new.clone());
        let fitted = self.cluster.offload(move || fit(spec, emit, &remove_emit, &settings)).await;
        run.spec = fitted.map_err(busy)?.map_err(ApiError::Input)?;

        let (mut losses, mut after) = (String::new(), 0);
        if let Some(earlier) = &earlier {
            let has_stopped = earlier.failure.is_some() && !is_repeat;
            losses =
                self.undelivered(earlier, |it| has_stopped || is_dropped(it, &old, &new)).await?;
            losses.extend(has_stopped.then(|| self.dead_letters_of(earlier)));
            permit(name, &losses, consent)?;
            // A sink that is added to a running program gets only what comes from now on.
            if !has_stopped
                && new.sinks.iter().any(|it| old.sinks.iter().all(|old| old.key() != it.key()))
            {
                after = self.output_end(earlier).await?.items;
            }
        }
        let is_running = earlier.is_some_and(|it| it.failure.is_none());
        let tried = (consent == Consent::DryRun && is_running).then(|| run.spec.clone());
        let verdict = deploying::deploy(&self.cluster, name, ticket, run, consent).await?;
        let mut summary = verdict.summary + &amendment.summary(&old, &new) + &losses;
        if let Some(spec) = tried.filter(|_| verdict.is_preview) {
            summary += &self.compare(name, spec).await;
        }
        if consent != Consent::DryRun
            && !(new.inputs.is_empty()
                && new.sinks.is_empty()
                && old.inputs.is_empty()
                && old.sinks.is_empty())
        {
            self.connect(name, new, after).await?;
        }
        Ok(summary)
    }

    /// Deploys the rules and options that a program had before its present ones.
    pub async fn roll_back(
        &self,
        name: &str,
        ticket: u64,
        consent: Consent,
    ) -> Result<String, ApiError> {
        self.latest(name).await?;
        let program = self.find(Target::Deployed(name)).await?;
        let config = match &program.previous {
            _ if program.config.ticket == ticket => &program.config,
            Some(previous) => previous,
            None => {
                return Err(ApiError::Input(format!(
                    "`{name}` has had no other rules, so there are none to return to"
                )));
            }
        };
        let run = RunRequest { spec: spec_of(config)?, place: None, delivery: config.delivery };
        self.deploy(name, ticket, Deployment { consent, ..run.into() }).await
    }

    /// Stops a deployed program, and forgets it with its facts and its output. Says what was undelivered.
    pub async fn undeploy(&self, name: &str, consent: Consent) -> Result<String, ApiError> {
        let Some(program) = self.latest(name).await? else { return Ok(String::new()) };
        // To force it must work whatever is wrong with the program.
        let losses = match consent {
            Consent::Force => String::new(),
            _ => {
                let (waiting, undelivered) =
                    (self.waiting(&program).await?, self.undelivered(&program, |_| true).await?);
                waiting + &undelivered + &self.dead_letters_of(&program)
            }
        };
        permit(name, &losses, consent)?;
        if consent == Consent::DryRun {
            return Ok(format!("would remove `{name}`, with its facts and its output{losses}"));
        }
        self.remove(Target::Deployed(name)).await.map(|()| String::new())
    }

    /// Sets a program's connectors to what `change` makes of them. A new sink starts after the item `after`.
    pub async fn reconnect(
        &self,
        name: &str,
        change: impl FnOnce(&Settings) -> Result<Settings, String>,
        after: u64,
        consent: Consent,
    ) -> Result<(), ApiError> {
        self.latest(name).await?;
        let program = self.find(Target::Deployed(name)).await?;
        let old = connectors::settings(&program);
        let new = change(&old).map_err(ApiError::Input)?;
        if consent == Consent::Lossless {
            permit(
                name,
                &self.undelivered(&program, |it| is_dropped(it, &old, &new)).await?,
                consent,
            )?;
        }
        self.connect(name, new, after).await
    }

    /// The same for an amendment.
    pub async fn amend(
        &self,
        name: &str,
        amendment: Amendment,
        after: u64,
        consent: Consent,
    ) -> Result<(), ApiError> {
        let change = |old: &Settings| amendment.check(old).map(|()| amendment.apply(old.clone()));
        self.reconnect(name, change, after, consent).await
    }

    /// The deployed program of this name, as the whole mesh has it now.
    async fn latest(&self, name: &str) -> Result<Option<Arc<Program>>, ApiError> {
        self.cluster.check_majority().map_err(busy)?;
        within(&self.store, 2 * POLL, async { self.cluster.catch_up().await.map_err(busy) })
            .await?;
        Ok(Target::Deployed(name).find(&self.cluster.state()))
    }

    /// A line on the records that keep waiting for the clock, if a sink might get something of them.
    async fn waiting(&self, program: &Program) -> Result<String, ApiError> {
        if program.failure.is_some() || connectors::settings(program).sinks.is_empty() {
            return Ok(String::new());
        }
        let (id, deadline) = (program.epoch.program, Instant::now() + RELEASE_TIMEOUT);
        let feeds = self.cluster.applied.read(|it| it.input(id).map_or(0, |input| input.end()));
        loop {
            let has_passed = self.output_end(program).await?.passed >= feeds;
            let reading = Reading::new(Cursor::after_item(u64::MAX), Wanted::Receipts).at_once();
            let clock =
                self.reports(Target::Deployed(&program.config.name), reading).await?.excerpt.clock;
            match (clock.waiting, Instant::now() > deadline) {
                (0, is_over) if is_over || has_passed => return Ok(String::new()),
                (count, true) => {
                    return Ok(format!("\ndropped {count} record(s) that wait for the clock"));
                }
                _ => sleep(TICK).await,
            }
        }
    }

    /// A line on the dead letters that a program has by now, if it has any.
    fn dead_letters_of(&self, program: &Program) -> String {
        match self
            .cluster
            .state()
            .programs
            .get(&program.epoch.program)
            .map_or(0, |it| it.outbox.dead_letters())
        {
            0 => String::new(),
            count => format!("\ndropped {count} dead letter(s), which `rete dead-letters` prints"),
        }
    }

    async fn output_end(&self, program: &Program) -> Result<Cursor, ApiError> {
        let reading = Reading::new(Cursor::default(), Wanted::Nothing).at_once();
        if program.failure.is_none() {
            return Ok(self
                .reports(Target::Deployed(&program.config.name), reading)
                .await?
                .excerpt
                .end);
        }
        let saved = saved_reports(&self.store, program, &reading).await.map_err(busy)?;
        Ok(saved.map(|excerpt| excerpt.end).unwrap_or_default())
    }

    /// A line for each of the `dropped` sinks that does not deliver in time what the input so far gives.
    async fn undelivered(
        &self,
        program: &Program,
        dropped: impl Fn(&Route) -> bool,
    ) -> Result<String, ApiError> {
        let (cluster, id, mut sinks) =
            (&self.cluster, program.epoch.program, connectors::settings(program).sinks);
        sinks.retain(dropped);
        if sinks.is_empty() {
            return Ok(String::new());
        }
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        let feeds = cluster.applied.read(|it| {
            it.input(id).filter(|_| program.failure.is_none()).map_or(0, |input| input.end())
        });
        let mut end = self.output_end(program).await?;
        while end.passed < feeds && Instant::now() < deadline {
            let reading = Reading::new(end, Wanted::Nothing);
            end = self.reports(Target::Deployed(&program.config.name), reading).await?.excerpt.end;
        }
        let lines = |state: &MeshState| -> String {
            let line = |sink: &Route| {
                let state =
                    state.programs.get(&id)?.connectors.states.get(&connectors::key(sink, true))?;
                let Progress::Sink { position, .. } = state.progress else { return None };
                let behind = end.items.checked_sub(position).filter(|&it| it > 0)?;
                let fault = state.fault.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
                Some(format!(
                    "\ndropped the undelivered output of --sink {sink}, which is {behind} item(s) behind{fault}"
                ))
            };
            sinks.iter().filter_map(line).collect()
        };
        _ = timeout_at(deadline, cluster.until(|state| lines(state).is_empty())).await;
        let unmatched = (end.passed < feeds)
            .then_some("\ndropped input that is stored, and has not been matched yet");
        Ok(lines(&cluster.state()) + unmatched.unwrap_or_default())
    }
}

/// `spec` with all that it must emit, once it is known that its rules suit the connectors.
fn fit(
    mut spec: Spec,
    mut kept: Vec<String>,
    remove: &[String],
    settings: &Settings,
) -> Result<Spec, String> {
    if kept.is_empty() && settings.inputs.is_empty() && settings.sinks.is_empty() {
        return Ok(spec);
    }
    let compile = |spec: &Spec| {
        Plan::new(spec, rete_dataflow::Target { parallelism: 1 }).map_err(|it| it.to_string())
    };
    let mut plan = compile(&spec)?;
    let is_gone = |name: &String| plan.program().template_id(name).is_none();
    for (kind, routes) in [("input", &settings.inputs), ("sink", &settings.sinks)] {
        if let Some((route, name)) = routes
            .iter()
            .find_map(|it| Some((it, it.template.as_ref().filter(|name| is_gone(name))?)))
        {
            return Err(format!(
                "--{kind} {route}: the rules have no template `{name}`; if it is not needed, add --remove-{kind} {name}"
            ));
        }
    }
    kept.retain(|name| !is_gone(name));
    spec.emit = redeploy::emitted(kept, &spec.emit, &settings.sinks, remove)?;
    if spec.emit != plan.spec().emit {
        plan = compile(&spec)?;
    }
    settings.check(&plan).map(|()| spec)
}
