//! What a program keeps of its options and connectors when it is deployed again.

use rete_dataflow::Spec;
use rete_protocol::state::Delivery;

use crate::api::{Amendment, RunRequest, Setting};
use crate::connect::{Route, Settings};
use crate::input::Options;

/// Gives `request` these options as they were. The emitted templates are left to [`emitted`].
pub fn keep_options(request: &mut RunRequest, keep: &[Setting], old: &Spec, delivery: Delivery) {
    let new = &mut request.spec;
    for setting in keep {
        match setting {
            Setting::Plan => new.mode = old.mode,
            Setting::Shards => new.shards = old.shards,
            Setting::Delivery => request.delivery = delivery,
            Setting::Lateness => new.lateness = old.lateness,
            Setting::Idle => (new.idle, new.auto_idle) = (old.idle, old.auto_idle),
            Setting::MaxAhead => new.max_ahead = old.max_ahead,
            Setting::MaxFirings => new.budget.firings = old.budget.firings,
            Setting::MaxTurns => new.budget.turns = old.budget.turns,
            Setting::MaxMemory => new.budget.memory = old.budget.memory,
            _ => {}
        }
    }
}

/// The templates to emit: those that were, those that are `given`, and those of the sinks.
pub fn emitted(
    old: Vec<String>,
    given: &[String],
    sinks: &[Route],
    remove: &[String],
) -> Result<Vec<String>, String> {
    let (mut all, sunk) = (old, || sinks.iter().filter_map(|it| it.template.as_ref()));
    if let Some(name) = sunk().find(|it| remove.contains(it)) {
        return Err(format!("--remove-emit {name}: a sink takes it; add --remove-sink {name}"));
    }
    all.retain(|name| !remove.contains(name));
    for name in given.iter().chain(sunk()) {
        all.extend((!all.contains(name)).then(|| name.clone()));
    }
    Ok(all)
}

/// The keys of the routes that `name` means: a template, a whole URL, or else one as it is shown.
fn named(routes: &[Route], name: &str) -> Vec<u64> {
    let keys = |is_meant: &dyn Fn(&Route) -> bool| {
        Vec::from_iter(routes.iter().filter(|it| is_meant(it)).map(Route::key))
    };
    let Ok(given) = name.parse::<Route>() else {
        return keys(&|it| it.template.as_deref() == Some(name));
    };
    let beside = |route: &Route| {
        let mut whole = given.clone();
        whole.template = whole.template.or(route.template.clone());
        whole
    };
    match keys(&|it| beside(it).key() == it.key()) {
        none if none.is_empty() => keys(&|it| beside(it).to_string() == it.to_string()),
        exact => exact,
    }
}

fn remove(routes: &mut Vec<Route>, names: &[String]) {
    let gone = Vec::from_iter(names.iter().flat_map(|name| named(routes, name)));
    routes.retain(|route| !gone.contains(&route.key()));
}

fn reset(reading: &mut Options, setting: Setting) {
    match setting {
        Setting::Map => reading.map.clear(),
        Setting::Columns => reading.columns.clear(),
        Setting::ShortRows => reading.short_rows = false,
        Setting::SkipUnmatched => reading.skip_unmatched = false,
        Setting::TimeFormat => reading.time_format = None,
        Setting::DateOrder => reading.date_order = None,
        Setting::Decimal => reading.decimal = None,
        Setting::Delimiter => reading.delimiter = None,
        Setting::HeaderLine => reading.header_line = None,
        Setting::Encoding => reading.encoding = None,
        Setting::Format => reading.format = None,
        Setting::Records => reading.records = None,
        Setting::Comment => reading.comment = None,
        Setting::Pattern => reading.pattern = None,
        Setting::TimeUnit => reading.time_unit = None,
        Setting::TimeZone => reading.time_zone = None,
        Setting::Year => reading.year = None,
        _ => {}
    }
}

impl Amendment {
    /// Fails if it removes something that is not there.
    pub(super) fn check(&self, old: &Settings) -> Result<(), String> {
        for (flag, names, routes) in [
            ("--remove-input", &self.remove_inputs, &old.inputs),
            ("--remove-sink", &self.remove_sinks, &old.sinks),
        ] {
            if let Some(name) = names.iter().find(|name| named(routes, name).is_empty()) {
                // A URL may hold a password, even one that cannot be read.
                let name = name.parse().map_or_else(
                    |_| name.split("://").next().unwrap_or_default().to_owned(),
                    |it: Route| it.to_string(),
                );
                return Err(format!(
                    "{flag} {name}: the program has none such; `rete show` lists them"
                ));
            }
        }
        Ok(())
    }

    /// The settings that it makes of `old`. To repeat that changes nothing more.
    pub(super) fn apply(&self, mut old: Settings) -> Settings {
        let mut new = self.set.clone();
        remove(&mut old.inputs, &self.remove_inputs);
        remove(&mut old.sinks, &self.remove_sinks);
        let mut inputs = old.inputs;
        for route in new.inputs {
            match inputs.iter_mut().find(|it| it.key() == route.key()) {
                Some(same) => *same = route,
                None => inputs.push(route),
            }
        }
        new.inputs = inputs;
        old.sinks.retain(|route| new.sinks.iter().all(|it| it.template != route.template));
        new.sinks.splice(..0, old.sinks);

        let (mut was, keeps) =
            (Options { sort: false, follow: false, ..old.reading }, |it| !self.reset.contains(&it));
        self.reset.iter().for_each(|&setting| reset(&mut was, setting));
        new.reading = new.reading.or(&was);
        fn keep<T>(new: &mut Option<T>, old: Option<T>, is_kept: bool) {
            *new = new.take().or(old.filter(|_| is_kept));
        }
        keep(&mut new.tls.ca, old.tls.ca, keeps(Setting::TlsCa));
        keep(&mut new.tls.cert, old.tls.cert, keeps(Setting::TlsCert));
        keep(&mut new.tls.key, old.tls.key, keeps(Setting::TlsCert));
        new.paused &= !new.inputs.is_empty();
        new
    }

    /// A line for each connector that was not given, and has been kept or removed.
    pub(super) fn summary(&self, old: &Settings, new: &Settings) -> String {
        let kinds = [
            ("--input", [&old.inputs, &new.inputs, &self.set.inputs]),
            ("--sink", [&old.sinks, &new.sinks, &self.set.sinks]),
        ];
        let lines = kinds.into_iter().flat_map(|(flag, [old, new, given])| {
            let has =
                |routes: &[Route], route: &Route| routes.iter().any(|it| it.key() == route.key());
            old.iter().filter(move |it| !has(given, it)).map(move |route| {
                format!("\n{} {flag} {route}", if has(new, route) { "kept" } else { "removed" })
            })
        });
        lines.collect()
    }
}
