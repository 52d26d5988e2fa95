//! Which proxy to use, by Go's rules, and the connection through it.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, bail};
use http::Uri;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{is_https, tls};

type Dialler = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

const SCHEMES: &str = "the proxy must be a URL with the scheme http, https or socks5";

/// The kubeconfig's `proxy-url` applies to any server, and the environment's only to those that it does not exempt.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Intercept>> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| environment(name).filter(|value| !value.is_empty()))
    };
    let is_exempt = is_exempt(server, &variable("NO_PROXY").unwrap_or_default());
    let from_environment = variable(if is_https(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" }).filter(|_| !is_exempt);
    let Some(url) = proxy_url.map(String::from).or(from_environment) else { return Ok(None) };
    // The URL may hold a password, so it is not quoted.
    Matcher::builder().all(url).build().intercept(server).map(Some).context(SCHEMES)
}

/// The libraries' matchers know neither ports nor `*.` in `NO_PROXY`, nor that loopback is always exempt.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_https(server) { 443 } else { 80 }).to_string();
    let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let names_server = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return ip.is_some_and(|ip| network.contains(&ip));
        }
        let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
            Some((name, wanted)) if wanted == port => name.trim_matches(['[', ']']),
            Some(_) => return false,
            None => entry,
        };
        match (ip, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(ip), _) => name.parse() == Ok(ip),
            (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
            (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        }
    };
    let is_listed = no_proxy.to_lowercase().split(',').map(str::trim).any(|entry| entry == "*" || names_server(entry));
    is_listed || host == "localhost" || ip.is_some_and(|ip| ip.is_loopback())
}

/// What opens a byte stream to the server. An `https` proxy gets the cluster's TLS settings, as it does from kubectl.
pub fn dialler(proxy: Option<Intercept>, tls: &tls::Settings) -> anyhow::Result<Dialler> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = proxy else {
        return Ok(Dialler::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let url = proxy.uri();
    let blame = {
        let address = url.authority().map(ToString::to_string).unwrap_or_default();
        move |error: &dyn std::error::Error| {
            BoxError::from(format!("proxy {address}: {}", readiness_common::text::root_cause(error)))
        }
    };
    match url.scheme_str() {
        Some("socks5" | "socks5h") => {
            let with_port = format!("socks5://{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(1080));
            let mut socks = SocksV5::new(with_port.parse()?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Dialler::new(socks.map_response(MaybeHttpsStream::Http).map_err(move |error| blame(&error))))
        }
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(url.clone(), tls.secure(tcp));
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(Dialler::new(tunnel.map_err(move |error| blame(&error))))
        }
        _ => bail!(SCHEMES),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        let proxy = choose(&server.parse().unwrap(), proxy_url, environment).unwrap()?;
        proxy.uri().host().map(Into::into)
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        let table = [
            (
                "https://api.example.com",
                &["*", "example.com", ".example.com", "*.example.com", "a, API.example.com:443"][..],
                true,
            ),
            (
                "https://api.example.com",
                &["", "ample.com", ".api.example.com", "api.example.com:80", "10.0.0.0/8"],
                false,
            ),
            ("https://10.1.2.3:6443", &["*", "10.1.2.3", "10.0.0.0/8", "10.1.2.3:6443"], true),
            ("https://10.1.2.3:6443", &["2.3", "10.2.0.0/16", "10.1.2.3:443"], false),
            ("https://[fd00::1]:6443", &["fd00::1", "fd00::/8", "[fd00::1]:6443"], true),
            ("https://127.0.0.2:6443", &[""], true),
            ("https://localhost", &[""], true),
        ];
        for (server, lists, exempt) in table {
            for list in lists {
                let proxy = chosen(server, None, &[("HTTPS_PROXY", "p:3128"), ("no_proxy", list)]);
                assert_eq!(proxy.is_none(), exempt, "{server} with {list:?}");
            }
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_the_kubeconfig_beats_them() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "http://secure"), ("HTTP_PROXY", "plain"), ("ALL_PROXY", "all")];
        assert_eq!(chosen("https://api", None, &variables).unwrap(), "secure");
        assert_eq!(chosen("http://api", None, &variables).unwrap(), "plain");
        assert_eq!(chosen("https://localhost", Some("socks5://own"), &variables).unwrap(), "own");
    }
}
