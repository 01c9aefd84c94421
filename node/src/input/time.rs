//! Dates and times in input.

use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Reads a date-time as nanoseconds since 1970: in `format` if one is given and fits, else as
/// ISO 8601. Without a zone it is UTC.
pub fn parse_moment(text: &str, format: Option<&str>) -> Result<i64, String> {
    let in_utc = |civil: DateTime| Offset::UTC.to_timestamp(civil);
    let formatted = format.and_then(|format| {
        let parts = jiff::fmt::strtime::parse(format, text).ok()?;
        parts.to_timestamp().or_else(|_| parts.to_datetime().and_then(in_utc)).ok()
    });
    let iso = || {
        let text = text.strip_suffix("UTC").map_or(text, str::trim_end);
        // A zone by name alone would be read as UTC, and be wrong.
        text.parse()
            .ok()
            .or_else(|| text.parse().and_then(in_utc).ok().filter(|_| !text.contains('[')))
    };
    let moment: jiff::Timestamp = formatted.or_else(iso).ok_or_else(|| match format {
        Some(format) => format!("`{text}` does not fit --time-format {format}"),
        None => format!(
            "`{}` is neither a number nor an ISO 8601 date-time such as 2024-03-01T12:00:00Z; \
             describe it with --time-format, for example '%d/%m/%Y %H:%M'",
            rete_rules::excerpt(text)
        ),
    })?;
    i64::try_from(moment.as_nanosecond())
        .map_err(|_| format!("`{text}` is not within 292 years of 1970"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_in_many_spellings() {
        for (text, format) in [
            ("2013-01-01T10:00:00Z", None),
            ("2013-01-01 10:00:00", None),
            ("2013-01-01 10:00", None),
            ("2013-01-01 10:00:00 UTC", None),
            ("2013-01-01T05:00:00-05:00", None),
            ("2013-01-01T11:00:00.000+0100", None),
            ("01/01/2013 10.00", Some("%d/%m/%Y %H.%M")),
        ] {
            assert_eq!(parse_moment(text, format), Ok(1_357_034_400_000_000_000), "{text}");
        }
        assert_eq!(parse_moment("1970-01-02", None), Ok(86_400_000_000_000));
    }

    #[test]
    fn an_unknown_spelling_names_the_option() {
        for text in ["03/04/2024", "2024-02-30", "2024-01-01T00:00[Europe/Oslo]"] {
            assert!(parse_moment(text, None).unwrap_err().contains("--time-format"), "{text}");
        }
    }
}
