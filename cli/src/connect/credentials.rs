//! Who the plugin says that it is: a token, a client certificate, or whatever a credential plugin gives.

use std::{fmt, path::PathBuf, sync::Arc};

use anyhow::Context;
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::AuthInfo;
use readiness_common::daemon::Shared;
use rustls::{SignatureScheme, client::ResolvesClientCert, sign::CertifiedKey};
use serde_json::{Value, json};

use super::{
    exec::Exec,
    kubeconfig::{Cluster, User, read_limited},
    tls,
};

#[derive(Clone, Default)]
pub struct Identity {
    pub token: Option<String>,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub expires: Option<Timestamp>,
}

pub struct Credentials {
    current: Shared<Identity>,
    /// Read for each request, since a pod's token is rotated.
    token_file: Option<PathBuf>,
    /// The credential plugin, and what it is told of the cluster. The lock keeps it from running twice at once.
    plugin: Option<tokio::sync::Mutex<(Exec, Value)>>,
}

impl Credentials {
    /// Runs the credential plugin here, and not within a request's timeout: it may wait for a login in a browser.
    pub async fn load(cluster: &Cluster, user: &User) -> anyhow::Result<Self> {
        let certificate = user.certificate()?.map(|(chain, key)| tls::client_certificate(&chain, &key)).transpose()?;
        let has_other =
            certificate.is_some() || user.token.is_some() || user.token_file.is_some() || user.username.is_some();
        let mut identity = Identity { token: user.token.clone(), certificate, expires: None };
        let mut plugin = None;
        if let Some(exec) = user.exec.clone().filter(|_| !has_other) {
            let about = exec.about(cluster)?;
            identity = exec.run(&about).await?;
            plugin = Some((exec, about).into());
        }
        let credentials = Self { current: Shared::new(identity), token_file: user.token_file.clone(), plugin };
        credentials.token()?;
        Ok(credentials)
    }

    pub async fn bearer(&self) -> anyhow::Result<Option<HeaderValue>> {
        if let Some(plugin) = &self.plugin {
            let (exec, about) = &*plugin.lock().await;
            if self.current.lock().expires.is_some_and(|expires| expires <= Timestamp::now()) {
                *self.current.lock() = exec.run(about).await?;
            }
        }
        let Some(token) = self.token()? else { return Ok(None) };
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim())).context("the token is malformed")?;
        header.set_sensitive(true);
        Ok(Some(header))
    }

    /// The server has answered 401, so the plugin is to run again.
    pub fn refused(&self) {
        self.current.lock().expires = Some(Timestamp::MIN);
    }

    /// Whether a connection may outlive the certificate that it was made with.
    pub fn renews_certificate(&self) -> bool {
        self.plugin.is_some() && self.has_certs()
    }

    fn token(&self) -> anyhow::Result<Option<String>> {
        let given = self.current.lock().token.clone();
        let Some(path) = &self.token_file else { return Ok(given) };
        match read_limited(path) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
            Err(_) if given.is_some() => Ok(given),
            Err(error) => Err(error).with_context(|| format!("cannot read tokenFile {}", path.display())),
        }
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.current.lock().certificate.clone()
    }

    fn has_certs(&self) -> bool {
        self.current.lock().certificate.is_some()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

/// Passwords and the older `auth-provider`, which kube handles as kubectl does.
pub fn left_to_kube(user: &User) -> anyhow::Result<AuthInfo> {
    if user.token.is_some() || user.token_file.is_some() {
        return Ok(AuthInfo::default());
    }
    let rest = json!({"username": user.username, "password": user.password, "auth-provider": user.auth_provider});
    serde_json::from_value(rest).ok().context("the user's auth-provider is malformed")
}
