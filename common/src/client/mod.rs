//! Calls to the API server. kube supplies credentials and transport; this adds timeouts, limits and slim types.

mod clock;
pub mod events;
#[cfg(test)]
mod tests;
pub mod watch;

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
pub use clock::Clock;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    api::Meta,
    call::{self, Reply, Verb, decode},
};
pub use crate::{
    call::{Error, Partial, Patch, optional, paths},
    health::Contact,
    pacer::{Backoff, jitter},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const BODY_LIMIT: usize = 128 << 20;
const PAGE: &str = "100";
const JSON: &str = "application/json";

#[derive(Deserialize)]
struct Page<T> {
    metadata: Position,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

/// How much of each object the server is to send.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Whole,
    Metadata,
}

impl Detail {
    fn accept(self, list: bool) -> &'static str {
        match (self, list) {
            (Self::Whole, _) => JSON,
            (Self::Metadata, false) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (Self::Metadata, true) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        }
    }
}

#[derive(Clone)]
pub struct Client {
    transport: kube::Client,
    /// The field manager, and the source of events.
    name: &'static str,
    clock: Clock,
    /// How long to wait for an answer's headers, and again for its body.
    timeout: Duration,
}

/// Finds the cluster as kubectl does: `KUBECONFIG` or `~/.kube/config`, else the pod's own service account.
pub async fn find_cluster() -> anyhow::Result<kube::Config> {
    let named = std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    match kube::Config::from_kubeconfig(&Default::default()).await {
        Ok(config) => Ok(config),
        Err(error) if named => Err(anyhow::anyhow!("cannot use KUBECONFIG: {error}")),
        Err(error) => kube::Config::incluster().map_err(|inside| {
            anyhow::anyhow!("cannot find a cluster. Set KUBECONFIG ({error}), or run in a pod ({inside})")
        }),
    }
}

impl Client {
    pub fn new(mut config: kube::Config, name: &'static str) -> anyhow::Result<Self> {
        // Callers retry, each with its own backoff and from a fresh plan.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = None;
        config.headers.push((header::USER_AGENT, format!("{name}/{}", crate::VERSION).parse()?));
        let transport = kube::Client::try_from(config).context("cannot set up the connection to the cluster")?;
        Ok(Self::over(transport, name, None))
    }

    /// A client on a transport that the caller has set up. The timeout defaults to 15 s.
    pub fn over(transport: kube::Client, name: &'static str, timeout: Option<Duration>) -> Self {
        Self { transport, name, clock: Clock::new(), timeout: timeout.unwrap_or(TIMEOUT) }
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    pub async fn perform(&self, call::Request { verb, path }: &call::Request) -> Reply {
        match verb {
            Verb::Get => self.call(Method::GET, path, JSON, None).await,
            Verb::ListMetadata => self.call(Method::GET, path, Detail::Metadata.accept(true), None).await,
            Verb::Create(object) => self.write(Method::POST, path, JSON, object).await,
            Verb::Patch(kind, patch) => self.write(Method::PATCH, path, content_type(*kind), patch).await,
            Verb::Delete => self.call(Method::DELETE, path, JSON, None).await,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        decode(self.call(Method::GET, path, JSON, None).await)
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, Error> {
        Ok(self.snapshot(path, Detail::Whole, None).await?.0)
    }

    pub async fn list_metadata(&self, path: &str) -> Result<Vec<Meta>, Error> {
        let (items, _) = self.snapshot::<Partial>(path, Detail::Metadata, None).await?;
        Ok(items.into_iter().map(|item| item.metadata).collect())
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, Error> {
        decode(self.write(Method::POST, path, JSON, object).await)
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, kind: Patch, patch: &Value) -> Result<T, Error> {
        decode(self.write(Method::PATCH, path, content_type(kind), patch).await)
    }

    /// Succeeds if the object is already gone.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        optional(self.call(Method::DELETE, path, JSON, None).await).map(drop)
    }

    /// A list and its resourceVersion: live and a page at a time, or with `oldest` from the server's cache in one piece.
    async fn snapshot<T: DeserializeOwned>(
        &self,
        path: &str,
        detail: Detail,
        oldest: Option<&str>,
    ) -> Result<(Vec<T>, String), Error> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let path = match oldest {
                Some(oldest) => paths::with(path, "resourceVersion", oldest),
                None => paths::with(&paths::with(path, "limit", PAGE), "continue", &token),
            };
            let page: Page<T> = decode(self.call(Method::GET, &path, detail.accept(true), None).await)?;
            items.extend(page.items.into_iter().flatten());
            token = page.metadata.r#continue;
            if token.is_empty() {
                return Ok((items, page.metadata.resource_version));
            }
        }
    }

    /// The resourceVersion that the server's store has reached.
    async fn latest_version(&self, path: &str) -> Result<String, Error> {
        let path = paths::with(path, "limit", "1");
        let page: Page<Partial> = decode(self.call(Method::GET, &path, Detail::Metadata.accept(true), None).await)?;
        Ok(page.metadata.resource_version)
    }

    async fn write(&self, method: Method, path: &str, content: &str, body: &Value) -> Reply {
        self.call(method, &paths::with(path, "fieldManager", self.name), JSON, Some((content, body))).await
    }

    async fn call(&self, method: Method, path: &str, accept: &str, body: Option<(&str, &Value)>) -> Reply {
        self.read(self.send(method, path, accept, body).await?.into_body()).await
    }

    /// Returns once the headers of a successful answer are in.
    async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>, Error> {
        let request = Request::builder().method(method).uri(path).header(header::ACCEPT, accept);
        let request = match body {
            Some((content, value)) => {
                request.header(header::CONTENT_TYPE, content).body(Body::from(value.to_string().into_bytes()))
            }
            None => request.body(Body::empty()),
        };
        let started = Instant::now();
        let sent = timeout(self.timeout, self.transport.send(request.map_err(|error| Error::unreachable(&error))?));
        let response =
            sent.await.map_err(|_| Error::silent(self.timeout))?.map_err(|error| Error::unreachable(&error))?;
        if let Some(date) = header_text(&response, header::DATE) {
            self.clock.observe(date, started.elapsed());
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let retry_after = header_text(&response, header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok());
        let (code, body) = (response.status().as_u16(), self.read(response.into_body()).await?);
        Err(Error::from_status(code, &body, retry_after.map(|seconds| Duration::from_secs(seconds.into()))))
    }

    async fn read(&self, body: Body) -> Result<Bytes, Error> {
        let collected = timeout(self.timeout, Limited::new(body, BODY_LIMIT).collect()).await;
        Ok(collected.map_err(|_| Error::silent(self.timeout))?.map_err(|error| Error::unreachable(&*error))?.to_bytes())
    }
}

fn content_type(kind: Patch) -> &'static str {
    match kind {
        Patch::Merge => "application/merge-patch+json",
        Patch::Strategic => "application/strategic-merge-patch+json",
        Patch::Json => "application/json-patch+json",
    }
}

fn header_text(response: &Response<Body>, name: header::HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}
