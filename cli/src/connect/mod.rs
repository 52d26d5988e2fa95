//! Connecting wherever kubectl does. The plugin breaks the glass, so it must not be what fails in an emergency.
//!
//! kube's own loader refuses or misreads several things that kubectl accepts, so this builds its transport by hand.

mod credentials;
mod exec;
mod kubeconfig;
mod proxy;
mod tls;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use http::{HeaderName, HeaderValue, Request, StatusCode, Uri, header};
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use readiness_common::{VERSION, api::Span, client::Client};
use tower::{BoxError, ServiceBuilder};

use self::{
    credentials::Credentials,
    kubeconfig::{Cluster, User},
};

const NAME: &str = "kubectl-readiness";
/// What `--request-timeout=0` stands for.
const NO_TIMEOUT: Span = Span::from_secs(8760 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file to use
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The API server's URL, in place of the kubeconfig's
    #[arg(short = 's', long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token, in place of the kubeconfig's
    #[arg(long, global = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// How long to wait for each answer, such as 30s; 0 waits for ever [default: 15s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = request_timeout)]
    request_timeout: Option<Duration>,
}

fn request_timeout(text: &str) -> Result<Duration, String> {
    let span: Span = if text.parse::<u64>().is_ok() { format!("{text}s").parse() } else { text.parse() }?;
    Ok(if span.get().is_zero() { NO_TIMEOUT } else { span }.get())
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Client> {
        let (cluster, user) = self.choose().context("cannot use the kubeconfig")?;
        let transport = transport(&cluster, &user).await.context("cannot set up the connection to the cluster")?;
        Ok(Client::over(transport, NAME, self.request_timeout))
    }

    /// The kubeconfig's cluster and user, with the flags laid over them.
    fn choose(&self) -> anyhow::Result<(Cluster, User)> {
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        let files = kubeconfig::Files::read(self.kubeconfig.as_deref().filter(|path| !path.as_os_str().is_empty()))?;
        let (mut cluster, mut user) = files.context(given(&self.context).as_deref())?;
        if cluster.server.is_none() {
            match kubeconfig::in_cluster() {
                Some(own) => (cluster, user) = own,
                None => ensure!(given(&self.server).is_some(), "{}", files.why_no_server()),
            }
        }
        if let Some(server) = given(&self.server) {
            // The kubeconfig's credentials were not meant to go out in the clear.
            if !server.starts_with("https://") {
                user = user.without_credentials();
            }
            (cluster.server, cluster.tls_server_name) = (Some(server), None);
        }
        if let Some(token) = given(&self.token) {
            (user.token, user.token_file) = (Some(token), None);
        }
        user.as_user = given(&self.as_user).or(user.as_user);
        if !self.as_group.is_empty() {
            user.as_groups.clone_from(&self.as_group);
        }
        Ok((cluster, user))
    }
}

async fn transport(cluster: &Cluster, user: &User) -> anyhow::Result<kube::Client> {
    let server = server_url(cluster.server.as_deref().unwrap_or_default())?;
    let mut config = kube::Config::new(server.clone());
    config.headers = impersonation(user)?;
    config.headers.push((header::USER_AGENT, format!("{NAME}/{VERSION}").parse()?));
    config.auth_info = credentials::left_to_kube(user)?;
    let credentials = Arc::new(Credentials::load(cluster, user).await?);

    let proxy = proxy::choose(&server, cluster.proxy_url.as_deref(), |name| std::env::var(name).ok())?;
    let uses_tls = [Some(&server), proxy.as_ref().map(|proxy| proxy.uri())].into_iter().flatten().any(is_https);
    let tls =
        tls::Settings::new(&if uses_tls { cluster.clone() } else { Cluster::without_tls() }, credentials.clone())?;
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    if credentials.renews_certificate() {
        builder.pool_max_idle_per_host(0);
    }
    let http = builder.build::<_, Body>(tls.secure(proxy::dialler(proxy, &tls)?));

    let send = tower::service_fn(move |mut request: Request<Body>| {
        let (http, credentials) = (http.clone(), credentials.clone());
        async move {
            if let Some(bearer) = credentials.bearer().await.map_err(|error| format!("{error:#}"))? {
                request.headers_mut().insert(header::AUTHORIZATION, bearer);
            }
            let response = http.request(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                credentials.refused();
            }
            Ok::<_, BoxError>(response)
        }
    });
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(config.auth_layer()?);
    Ok(kube::Client::new(layers.layer(config.extra_headers_layer()?).service(send), config.default_namespace))
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn server_url(text: &str) -> anyhow::Result<Uri> {
    let url = if text.contains("://") { text.parse::<Uri>() } else { format!("http://{text}").parse() };
    let is_usable = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
    url.ok().filter(is_usable).with_context(|| format!("the server {text:?} is not a URL such as https://host:6443"))
}

fn impersonation(user: &User) -> anyhow::Result<Vec<(HeaderName, HeaderValue)>> {
    let mut headers = Vec::from_iter(user.as_uid.iter().map(|uid| ("impersonate-uid".to_owned(), uid)));
    headers.extend(user.as_groups.iter().map(|group| ("impersonate-group".into(), group)));
    for (key, values) in &user.as_user_extra {
        let key = percent_encoding::utf8_percent_encode(key, percent_encoding::NON_ALPHANUMERIC);
        headers.extend(values.iter().map(|value| (format!("impersonate-extra-{key}"), value)));
    }
    ensure!(headers.is_empty() || user.as_user.is_some(), "impersonating a group needs a user too: add --as");
    headers.extend(user.as_user.iter().map(|name| ("impersonate-user".into(), name)));
    let header = |(name, value): (String, &String)| {
        Ok((name.parse()?, value.parse().with_context(|| format!("{value:?} cannot be impersonated"))?))
    };
    headers.into_iter().map(header).collect()
}
