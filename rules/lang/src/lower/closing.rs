//! The lengths and the options of `tumble` and `hop`.

use rete_program::{Calendar, Window};
use rete_value::calendar::Zone;
use rete_value::diagnostic::Diagnostic;
use rete_value::time::{DAY, HOUR, SECOND, parse_duration};

use super::windows::{length, usage};
use crate::syntax::Form;

/// The most months in a window.
const MAX_MONTHS: i64 = 1200;
/// 1970 began on a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;
/// The start of 2025. Short windows take the offset that their zone had then.
const SAMPLE: i64 = 1_735_689_600 * SECOND;

/// What is written between the lengths of a window and its pattern.
#[derive(Default)]
pub(super) struct WindowOptions {
    offset: i64,
    zone: Option<Zone>,
    pub keeps_empty: bool,
}

impl WindowOptions {
    /// Takes them off `forms`. The last of those is the pattern, whatever its name.
    pub fn take(forms: &mut &[Form]) -> Result<Self, Diagnostic> {
        let mut options = Self::default();
        while let [option, _, ..] = forms {
            let text = |value: &Form| {
                value.literal().map(|it| it.as_text().map_or_else(|| it.to_string(), String::from))
            };
            match option.call() {
                Some(("keep-empty", [])) => options.keeps_empty = true,
                Some(("zone", [name])) if let Some(text) = text(name) => {
                    options.zone =
                        Some(Zone::named(&text).map_err(|why| Diagnostic::new(name.span, why))?);
                }
                Some(("offset", [amount])) if let Some(text) = text(amount) => {
                    let (sign, text) =
                        text.strip_prefix('-').map_or((1, &*text), |rest| (-1, rest));
                    options.offset = sign
                        * parse_duration(text).map_err(|why| Diagnostic::new(amount.span, why))?;
                }
                Some(("zone", _)) => return Err(usage(option, "\"Europe/Berlin\"")),
                Some(("offset", _)) => return Err(usage(option, "DURATION")),
                _ => break,
            }
            *forms = &forms[1..];
        }
        Ok(options)
    }

    pub fn are_given(&self) -> bool {
        self.offset != 0 || self.zone.is_some() || self.keeps_empty
    }

    /// The windows of the length `size` that start at each `step`.
    pub fn window(&self, size: &Form, step: &Form) -> Result<Window, Diagnostic> {
        let ((length, in_months), (every, steps_by_months)) = (extent(size)?, extent(step)?);
        if in_months != steps_by_months {
            let error = Diagnostic::new(
                step.span,
                "a `hop` counts months in both its lengths, or in neither",
            );
            return Err(error.help("write `(hop 3mo 1mo ...)`, or days for both"));
        }
        let in_weeks = step.symbol().is_some_and(|it| it.ends_with('w'));
        let (mut offset, mut zone) =
            (self.offset.saturating_add(if in_weeks { FIRST_MONDAY } else { 0 }), self.zone);
        if let Some(zone) = zone.take_if(|_| !in_months && every <= HOUR) {
            offset = offset.saturating_sub((zone.local(SAMPLE) - i128::from(SAMPLE)) as i64);
        }
        if !in_months {
            offset = offset.rem_euclid(every);
        }
        Ok(match (offset, zone) {
            (0, None) if !in_months => Window::Fixed { length, every },
            _ => Window::Calendar(Calendar { length, every, in_months, offset, zone }),
        })
    }
}

/// A duration or a number of months, and whether it is the latter.
fn extent(form: &Form) -> Result<(i64, bool), Diagnostic> {
    let Some(count) = form.symbol().and_then(|it| it.strip_suffix("mo")) else {
        return Ok((length(form)?, false));
    };
    let count = count.parse().ok().filter(|count| (1..=MAX_MONTHS).contains(count));
    count.map(|count| (count, true)).ok_or_else(|| {
        Diagnostic::new(
            form.span,
            format!("expected a whole number of months, from 1 to {MAX_MONTHS}"),
        )
        .help("write `1mo` or `3mo`")
    })
}
