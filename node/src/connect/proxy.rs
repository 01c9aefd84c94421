//! Which proxy the environment names for a URL, by the rules of `curl`.

use std::net::IpAddr;

use url::Url;

use crate::api::is_loopback_host;

/// The proxy for `url`, if it is to have one. `variable` reads the environment.
pub(super) fn for_url(
    url: &Url,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Url>, String> {
    let read = |name: &str| {
        let set =
            |name: String| variable(&name).filter(|it| !it.trim().is_empty()).map(|it| (name, it));
        set(name.into()).or_else(|| set(name.to_uppercase()))
    };
    let host = url.host_str().unwrap_or_default();
    let exempt = read("no_proxy").unwrap_or_default().1.to_lowercase();
    let mut exempt = exempt.split([',', ' ']).filter(|it| !it.is_empty());
    let named = read(&format!("{}_proxy", url.scheme())).or_else(|| read("all_proxy"));
    let Some((name, text)) = named.filter(|_| !is_loopback_host(host)) else { return Ok(None) };
    if exempt.any(|entry| exempts(entry, host, url.port_or_known_default())) {
        return Ok(None);
    }
    let text = if text.contains("://") { text } else { format!("http://{text}") };
    // The text is not shown, as it may hold a password.
    let proxy = Url::parse(text.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
    proxy.map(Some).ok_or_else(|| {
        format!("{name} is not the URL of an HTTP proxy; mend it, or put {host} in no_proxy")
    })
}

fn exempts(entry: &str, host: &str, port: Option<u16>) -> bool {
    let entry = port.and_then(|port| entry.strip_suffix(&format!(":{port}"))).unwrap_or(entry);
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let (network, bits) = entry.split_once('/').unwrap_or((entry, "128"));
    let (differing, width) = match (address(network), address(host)) {
        (Some(IpAddr::V4(a)), Some(IpAddr::V4(b))) => {
            ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32)
        }
        (Some(IpAddr::V6(a)), Some(IpAddr::V6(b))) => {
            ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128)
        }
        _ => {
            let domain = entry.trim_start_matches(['*', '.']);
            return entry.strip_suffix('*').is_some_and(|start| host.starts_with(start))
                || host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        }
    };
    bits.parse().is_ok_and(|bits: u32| differing >= bits.min(width))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        let proxy = for_url(&url.parse().unwrap(), variable).unwrap();
        proxy.map(|it| it.host_str().unwrap().into())
    }

    #[test]
    fn each_scheme_has_its_own_proxy_and_exempt_hosts_have_none() {
        let both = [("HTTPS_PROXY", "secure:1"), ("http_proxy", "http://plain:1")];
        assert_eq!(proxy("http://a.example/", &both[..1]), None);
        assert_eq!(proxy("https://a.example/", &both[1..]), None);
        assert_eq!(proxy("http://a.example/", &both).unwrap(), "plain");
        assert_eq!(proxy("https://a.example/", &both).unwrap(), "secure");
        assert_eq!(proxy("http://[::1]/", &both), None);
        let exempt = [("ALL_PROXY", "all:1"), ("no_proxy", "A.example, 192.0.2.0/24,b.example:81")];
        for url in
            ["http://a.example", "https://x.a.example", "http://192.0.2.7", "http://b.example:81"]
        {
            assert_eq!(proxy(url, &exempt), None, "{url}");
        }
        for url in ["http://aa.example", "http://192.0.3.7", "http://b.example"] {
            assert_eq!(proxy(url, &exempt).unwrap(), "all", "{url}");
        }
    }
}
