//! `deftemplate`: slots, their attributes, and the `declare` that makes a template an event.

use rete_program::{Slot, SlotDefault, Template, TemplateId, TemplateKind, Timing, Types};
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::time::{MILLISECOND, SECOND, parse_duration};
use rete_value::{Number, Value};

use super::{Construct, Lowering, Setup, Target};
use crate::syntax::Form;

const ALLOWED: [(&str, Types); 7] = [
    ("allowed-values", Types::ANY),
    ("allowed-symbols", Types::SYMBOL),
    ("allowed-strings", Types::STRING),
    ("allowed-lexemes", Types::LEXEME),
    ("allowed-integers", Types::INTEGER),
    ("allowed-floats", Types::FLOAT),
    ("allowed-numbers", Types::NUMBER),
];

/// A slot's default, which can be read only once all functions are declared.
pub(super) struct PendingDefault<'a> {
    template: TemplateId,
    slot: usize,
    attribute: &'a Form,
}

fn is_keyword(forms: &[Form], keyword: &str) -> bool {
    matches!(forms, [only] if only.variable() == Some(keyword))
}

/// The default that CLIPS derives from a slot's constraints.
fn derived_default(slot: &Slot) -> Value {
    let bound = slot.range[0].or(slot.range[1]).map_or(0.0, Number::to_float);
    let by_type = [
        (Types::SYMBOL, Value::NIL),
        (Types::STRING, Value::string("")),
        (Types::INTEGER, Value::int(bound as i64)),
        (Types::FLOAT, Value::float(bound)),
        (Types::FACT, Value::address(0)),
    ];
    let field = by_type.into_iter().filter(|(types, _)| slot.types.has(*types)).find_map(
        |(types, plain)| {
            let listed = slot.allowed.iter().find(|value| Types::of(value) == types);
            listed.cloned().or((!slot.restricted.has(types)).then_some(plain))
        },
    );
    let field = field.unwrap_or(Value::NIL);
    let least = slot.cardinality[0].map_or(0, |n| n.to_float() as usize);
    if slot.many { Value::multi(vec![field; least.min(1 << 16)]) } else { field }
}

impl Lowering {
    pub(super) fn add_template(&mut self, template: Template) -> TemplateId {
        let id = self.program.templates.len() as TemplateId;
        self.program.template_ids.insert(template.name.clone(), id);
        self.program.templates.push(template);
        id
    }

    /// The template that `name` means; a name without a `deftemplate` is an ordered fact.
    pub(super) fn template_for(&mut self, name: &str, span: Span) -> TemplateId {
        let name = &*self.modules.resolve("deftemplate", name, span);
        let known = self.program.template_id(name);
        known.unwrap_or_else(|| self.add_template(Template::new(name, TemplateKind::Ordered, span)))
    }

    /// Reports that `name` has slots but no `deftemplate`.
    pub(super) fn unknown_template(&mut self, name: &str, span: Span) {
        let defined = self.program.templates.iter().filter(|t| t.kind == TemplateKind::Slots);
        let error = Diagnostic::new(span, format!("there is no template `{name}`"))
            .help(format!("define its slots with `(deftemplate {name} ...)`"));
        self.errors.push(error.suggest(name, defined.map(|t| t.name.as_str())));
    }

    /// The slot of `template` that `form` names, and the forms after the name. `seen` holds the
    /// slots that were named before.
    pub(super) fn slot_entry<'a>(
        &mut self,
        template: TemplateId,
        form: &'a Form,
        seen: &mut Vec<usize>,
    ) -> Option<(usize, &'a [Form])> {
        let template = self.program.template(template);
        let found = match form.call() {
            Some((name, rest)) => find_slot(template, name, form.head_span()).and_then(|slot| {
                if seen.contains(&slot) {
                    let error =
                        Diagnostic::new(form.head_span(), format!("slot `{name}` is given twice"));
                    return Err(error.help("keep one; in a pattern, join constraints with `&`"));
                }
                seen.push(slot);
                Ok((slot, rest))
            }),
            None => Err(Diagnostic::new(form.span, format!("`{}` has named slots", template.name))
                .help("write each as `(SLOT VALUE)`")),
        };
        found.map_err(|error| self.errors.push(error)).ok()
    }

    pub(super) fn template<'a>(&mut self, construct: Construct<'a>) -> Vec<PendingDefault<'a>> {
        let mut template = Template::new(construct.name, TemplateKind::Slots, construct.span);
        let (id, mut defaults, mut declared) =
            (self.program.templates.len() as u32, Vec::new(), Vec::new());
        for form in construct.body {
            match form.call() {
                Some(("declare", items)) => declared.extend(items),
                Some((
                    keyword @ ("slot" | "field" | "multislot" | "multifield"),
                    [name, attributes @ ..],
                )) if let Some(text) = name.symbol() => {
                    if template.slot(text).is_some() {
                        self.error(
                            name.span,
                            format!("slot `{text}` is defined twice"),
                            "remove or rename one",
                        );
                    }
                    let mut slot = Slot::new(text, keyword.starts_with("multi"));
                    for attribute in attributes {
                        match attribute.call() {
                            Some(("default" | "default-dynamic", _)) => {
                                defaults.push(PendingDefault {
                                    template: id,
                                    slot: template.slots.len(),
                                    attribute,
                                });
                            }
                            _ => self.errors.extend(constrain(&mut slot, attribute).err()),
                        }
                    }
                    slot.default = SlotDefault::Value(derived_default(&slot));
                    template.slots.push(slot);
                }
                other => self.errors.push(
                    Diagnostic::new(form.head_span(), "expected a slot")
                        .help("write `(slot NAME ...)`, `(multislot NAME ...)` or `(declare ...)`")
                        .suggest(
                            other.map_or("", |(head, _)| head),
                            ["slot", "multislot", "declare"],
                        ),
                ),
            }
        }
        // The other declarations refer to the time.
        declared.sort_by_key(|form| !matches!(form.call(), Some(("time", _))));
        let timed = declared.first().is_some_and(|form| matches!(form.call(), Some(("time", _))));
        for form in declared {
            self.errors.extend(declare(&mut template, form, timed).err());
        }
        self.add_template(template);
        defaults
    }

    pub(super) fn slot_default(
        &mut self,
        PendingDefault { template, slot, attribute }: PendingDefault,
    ) {
        let Some((keyword, values)) = attribute.call() else { return };
        let default = if is_keyword(values, "DERIVE") {
            return;
        } else if is_keyword(values, "NONE") {
            SlotDefault::Required
        } else {
            self.program.templates[template as usize].slots[slot].has_explicit_default = true;
            let mut scope = super::Scope::default();
            let expr = self.slot_value(template, slot, values, attribute.span, &mut scope);
            let body = scope.body(expr);
            if keyword == "default" {
                return self
                    .setup
                    .push(Setup { body, target: Target::SlotDefault(template, slot) });
            }
            SlotDefault::Dynamic(body)
        };
        self.program.templates[template as usize].slots[slot].default = default;
    }
}

fn find_slot(template: &Template, name: &str, span: Span) -> Result<usize, Diagnostic> {
    template.slot(name).ok_or_else(|| {
        let names = template.slot_names().collect::<Vec<_>>().join(", ");
        Diagnostic::new(span, format!("`{}` has no slot `{name}`", template.name))
            .help(format!("its slots are: {names}"))
            .suggest(name, template.slot_names())
    })
}

fn constrain(slot: &mut Slot, attribute: &Form) -> Result<(), Diagnostic> {
    let (keyword, values) = attribute.call().unwrap_or_default();
    let restricts = ALLOWED.iter().find(|(name, _)| *name == keyword).map(|(_, types)| *types);
    match (keyword, restricts) {
        ("type", _) | (_, Some(_)) if is_keyword(values, "VARIABLE") => {}
        ("type", _) if !values.is_empty() => {
            slot.types = values.iter().try_fold(Types::default(), |all, form| {
                let name = form.symbol().unwrap_or_default();
                let found = Types::NAMED.iter().find(|(known, _)| *known == name);
                found.map(|(_, types)| all.with(*types)).ok_or_else(|| {
                    Diagnostic::new(form.span, format!("`{name}` is not a supported type"))
                        .help("the types are INTEGER, FLOAT, NUMBER, SYMBOL, STRING, LEXEME and FACT-ADDRESS")
                        .suggest(name, Types::NAMED.map(|(name, _)| name))
                })
            })?;
        }
        (_, Some(types)) => {
            slot.restricted = slot.restricted.with(types);
            for form in values {
                let value = form.literal().filter(|value| types.has(Types::of(value)));
                slot.allowed.push(value.cloned().ok_or_else(|| {
                    Diagnostic::new(
                        form.span,
                        format!("`{keyword}` lists constants of type {types}"),
                    )
                })?);
            }
        }
        ("range" | "cardinality", _) => {
            let bound = |form: &Form| match form.variable() {
                Some("VARIABLE") => Some(None),
                _ => form.literal()?.as_number().map(Some),
            };
            let bounds = match values {
                [low, high] => {
                    bound(low).zip(bound(high)).filter(|(low, high)| high.is_none() || low <= high)
                }
                _ => None,
            };
            let target = if keyword == "range" { &mut slot.range } else { &mut slot.cardinality };
            *target = bounds.map(Into::into).ok_or_else(|| {
                Diagnostic::new(
                    attribute.span,
                    format!("`{keyword}` needs a lower and an upper bound"),
                )
                .help(format!("write `({keyword} 0 10)`, with ?VARIABLE for an open end"))
            })?;
        }
        _ => {
            let known = ["type", "default", "default-dynamic", "range", "cardinality"];
            return Err(Diagnostic::new(attribute.head_span(), "this is not a supported slot attribute")
                .help("write `(type ...)`, `(default ...)`, `(default-dynamic ...)`, `(allowed-values ...)`, `(range ...)` or `(cardinality ...)`")
                .suggest(keyword, known.into_iter().chain(ALLOWED.map(|(name, _)| name))));
        }
    }
    Ok(())
}

fn declare(template: &mut Template, form: &Form, timed: bool) -> Result<(), Diagnostic> {
    let slot = |form: &Form| find_slot(template, form.symbol().unwrap_or_default(), form.span);
    let time_slot = |form: &Form| {
        let index = slot(form)?;
        let found = &template.slots[index];
        if found.many || !found.types.has(Types::NUMBER) {
            return Err(Diagnostic::new(
                form.span,
                format!("slot `{}` cannot hold a time", found.name),
            )
            .help(
                "make it a single INTEGER or FLOAT slot; a date-time in the input becomes a number",
            ));
        }
        Ok(index)
    };
    match form.call().unwrap_or_default() {
        ("time", [name, options @ ..]) => {
            let mut timing = Timing {
                slot: time_slot(name)?,
                since: None,
                unit: SECOND,
                arrival: false,
                expires: None,
            };
            for option in options {
                match option.symbol() {
                    Some("ms") => timing.unit = MILLISECOND,
                    Some("us") => timing.unit = MILLISECOND / 1000,
                    Some("ns") => timing.unit = 1,
                    Some("arrival") => timing.arrival = true,
                    _ => {
                        return Err(Diagnostic::new(
                            option.span,
                            "expected `ms`, `us`, `ns` or `arrival`",
                        ));
                    }
                }
            }
            template.timing = Some(timing);
        }
        (keyword @ ("since" | "expires"), _) if !timed => {
            return Err(Diagnostic::new(form.span, format!("`{keyword}` needs an event"))
                .help("add `(time SLOT)` to the `declare`"));
        }
        ("since", [name]) => {
            let since = time_slot(name)?;
            template.timing.iter_mut().for_each(|timing| timing.since = Some(since));
        }
        ("expires", [duration]) if let Some(value) = duration.literal() => {
            let nanos = parse_duration(&value.to_string())
                .map_err(|why| Diagnostic::new(duration.span, why))?;
            if nanos == 0 {
                return Err(Diagnostic::new(
                    duration.span,
                    "an event that expires at once is never in memory",
                )
                .help("give a duration above zero, such as 1ms"));
            }
            template.timing.iter_mut().for_each(|timing| timing.expires = Some(nanos));
        }
        ("unique", []) => template.unique = true,
        ("key", names) if !names.is_empty() => {
            template.key = names
                .iter()
                .map(|name| slot(name).map(|slot| slot as u32))
                .collect::<Result<_, _>>()?;
        }
        (keyword, _) => {
            return Err(Diagnostic::new(form.span, "this is not a valid declaration of a template")
                .help("write `(time SLOT)`, `(since SLOT)`, `(expires 10m)`, `(unique)` or `(key SLOT...)`")
                .suggest(keyword, ["time", "since", "expires", "unique", "key"]));
        }
    }
    Ok(())
}
