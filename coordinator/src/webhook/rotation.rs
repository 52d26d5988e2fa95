//! The coordinator's own certificates. Every replica runs this, and each write is conditional, so none needs to lead.
//!
//! A Secret holds the current certificate and, from half its life on, the next. That is served only once the webhook
//! configurations have trusted it for a while, and they go on trusting the last, so no request fails.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::WebhookClientConfig, core::v1::Secret},
};
use readiness_common::{
    api::Meta,
    client::{Client, Error, Partial, Patch, jitter, optional, paths},
};
use serde::Deserialize;
use serde_json::json;

use super::certificates::{Certificates, Pair};
use crate::options::Webhook;

pub async fn run(client: &Client, namespace: &str, options: &Webhook, certificates: &Certificates) -> Infallible {
    let service = format!("{}.{namespace}.svc", options.service);
    let mut rotation = Rotation { client, namespace, options, service, trusted_before: None };
    loop {
        let mut pause = (options.cert_lifetime.get() / 30).min(Duration::from_secs(10));
        match rotation.step().await {
            // The other replica was quicker.
            Err(error) if error.downcast_ref().is_some_and(Error::is_conflict) => pause = Duration::from_millis(200),
            outcome => {
                pause = if outcome.is_ok() { pause } else { pause.min(Duration::from_secs(2)) };
                certificates.update(outcome);
            }
        }
        tokio::time::sleep(jitter(pause)).await;
    }
}

struct Rotation<'a> {
    client: &'a Client,
    namespace: &'a str,
    options: &'a Webhook,
    service: String,
    /// The next certificate, if the configurations trusted it at the last step.
    trusted_before: Option<String>,
}

/// A validating or a mutating webhook configuration, in what the two share.
#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Configuration {
    fn bundles(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().map(|hook| text_of(hook.client_config.ca_bundle.as_ref()))
    }
}

/// What the Secret is to hold.
struct Chain {
    /// Only the certificate, or empty.
    previous: String,
    current: Pair,
    next: Option<Pair>,
}

fn text_of(bytes: Option<&ByteString>) -> String {
    bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into()).unwrap_or_default()
}

fn entry(secret: &Secret, key: &str) -> String {
    text_of(secret.data.as_ref().and_then(|data| data.get(key)))
}

impl Rotation<'_> {
    /// Returns the certificate to serve.
    async fn step(&mut self) -> anyhow::Result<Pair> {
        // These are read before the Secret, so that a patch from an outdated Secret meets a conflict.
        let mut configurations = BTreeMap::<String, Configuration>::new();
        for collection in [paths::VALIDATING_WEBHOOKS, paths::MUTATING_WEBHOOKS] {
            let path = paths::named(collection, &self.options.configuration);
            configurations.extend(optional(self.client.get(&path).await)?.map(|found| (path, found)));
        }
        let secret = self.read_secret().await?;
        let bundles: Vec<_> = configurations.values().flat_map(Configuration::bundles).collect();
        let chain = self.rotate(&secret, &bundles)?;
        self.store(&chain, &secret).await?;
        for (path, configuration) in &configurations {
            self.trust(&chain, path, configuration).await?;
        }
        Ok(chain.current)
    }

    fn secrets(&self) -> String {
        paths::within(paths::SECRETS, self.namespace)
    }

    /// Creates it if it is missing.
    async fn read_secret(&self) -> anyhow::Result<Secret> {
        let name = &self.options.secret;
        if let Some(secret) = optional(self.client.get(&paths::named(&self.secrets(), name)).await)? {
            return Ok(secret);
        }
        let created = self.client.create(&self.secrets(), &json!({"metadata": {"name": name}})).await;
        created.with_context(|| format!("Secret {name} is missing"))
    }

    /// `bundles` are what the webhooks trust now.
    fn rotate(&mut self, secret: &Secret, bundles: &[String]) -> anyhow::Result<Chain> {
        let (now, lifetime) = (self.client.clock().now(), self.options.cert_lifetime.get());
        let left = |pair: &Pair| Duration::try_from(pair.expiry.duration_since(now)).unwrap_or_default();
        let stored = |stem: &str| {
            let pair = Pair::parse(entry(secret, &format!("{stem}.crt")), entry(secret, &format!("{stem}.key"))).ok();
            pair.filter(|pair| pair.names.contains(&self.service) && !left(pair).is_zero())
        };
        let (mut previous, mut current, mut next) = (entry(secret, "previous.crt"), stored("tls"), stored("next"));

        let is_trusted = |pair: &&Pair| bundles.iter().all(|bundle| bundle.contains(&pair.certificate));
        let trusted = next.as_ref().filter(is_trusted).map(|pair| pair.certificate.clone());
        let long_trusted = trusted.is_some() && trusted == self.trusted_before;
        if current.as_ref().is_none_or(|current| long_trusted && left(current) < lifetime / 3) {
            previous = std::mem::replace(&mut current, next.take()).map(|pair| pair.certificate).unwrap_or_default();
        }
        let current = current.map_or_else(|| self.issue(now), Ok)?;
        if next.is_none() && left(&current) < lifetime / 2 {
            next = Some(self.issue(now)?);
        }
        self.trusted_before = trusted;
        Ok(Chain { previous, current, next })
    }

    async fn store(&self, Chain { previous, current, next }: &Chain, secret: &Secret) -> Result<(), Error> {
        let wanted = [
            ("tls.crt", current.certificate.as_str()),
            ("tls.key", &current.key),
            ("next.crt", next.as_ref().map_or("", |pair| &pair.certificate)),
            ("next.key", next.as_ref().map_or("", |pair| &pair.key)),
            ("previous.crt", previous),
        ];
        if wanted.iter().all(|(key, text)| entry(secret, key) == *text) {
            return Ok(());
        }
        let data = BTreeMap::from(wanted.map(|(key, text)| (key, (!text.is_empty()).then(|| ByteString(text.into())))));
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
        let path = paths::named(&self.secrets(), &self.options.secret);
        self.client.patch::<Partial>(&path, Patch::Merge, &patch).await.map(drop)
    }

    /// Has the configuration at `path` trust all three certificates.
    async fn trust(&self, chain: &Chain, path: &str, configuration: &Configuration) -> Result<(), Error> {
        let next = chain.next.as_ref().map_or("", |pair| &pair.certificate);
        let bundle = [chain.previous.as_str(), &chain.current.certificate, next].concat();
        if configuration.bundles().all(|stored| stored == bundle) {
            return Ok(());
        }
        let client_config = WebhookClientConfig { ca_bundle: Some(ByteString(bundle.into())), ..Default::default() };
        let webhooks =
            configuration.webhooks.iter().map(|hook| json!({"name": hook.name, "clientConfig": client_config}));
        let metadata = json!({"resourceVersion": configuration.metadata.resource_version});
        let patch = json!({"metadata": metadata, "webhooks": Vec::from_iter(webhooks)});
        self.client.patch::<Partial>(path, Patch::Strategic, &patch).await.map(drop)
    }

    /// Self-signed: the configurations trust the certificate itself, so there is no authority's key to guard.
    fn issue(&self, now: Timestamp) -> anyhow::Result<Pair> {
        let mut params =
            rcgen::CertificateParams::new([self.service.clone(), format!("{}.cluster.local", self.service)])?;
        let issued = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
        (params.not_before, params.not_after) =
            (issued - Duration::from_secs(3600), issued + self.options.cert_lifetime.get());
        // Verifiers find a root by its name, so each gets its own.
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("node-readiness {:016x}", fastrand::u64(..)));
        let key = rcgen::KeyPair::generate()?;
        Pair::parse(params.self_signed(&key)?.pem(), key.serialize_pem())
    }
}
