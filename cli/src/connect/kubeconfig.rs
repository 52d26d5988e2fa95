//! Finding, merging and reading kubeconfig files.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::exec::Exec;
use crate::yaml;

const SIZE_LIMIT: u64 = 64 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    pub auth_provider: Option<Value>,
    pub exec: Option<Exec>,
    #[serde(rename = "as")]
    pub as_user: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Vec<String>,
    pub as_user_extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
}

/// An entry of any of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    cluster: Cluster,
    user: User,
    context: Context,
}

/// All the files as one. Of two entries with one name, the first counts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Files {
    current_context: Option<String>,
    clusters: Vec<Entry>,
    users: Vec<Entry>,
    contexts: Vec<Entry>,
    #[serde(skip)]
    missing: Vec<PathBuf>,
}

impl Files {
    /// The file `named`, or else those in `KUBECONFIG`, or else `~/.kube/config`. Only a named one has to exist.
    pub fn read(named: Option<&Path>) -> anyhow::Result<Self> {
        let paths: Vec<_> = match (named, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.into()],
            (None, Some(list)) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            (None, None) => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube").join("config"))),
        };
        let mut all = Self::default();
        for path in paths {
            match read_limited(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => all.missing.push(path),
                read => {
                    let one = read.map_err(Into::into).and_then(|bytes| Self::parse(&bytes, &path));
                    all.append(one.with_context(|| path.display().to_string())?);
                }
            }
        }
        Ok(all)
    }

    fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Self> {
        let first = yaml::documents(&yaml::decode(bytes), yaml::RepeatedKeys::LastWins)?.into_iter().next();
        let Some(document) = first.filter(|document| !document.is_null()) else { return Ok(Self::default()) };
        // serde's own message would quote the value, which may be a secret.
        let mut file: Self = serde_path_to_error::deserialize(without_blanks(document)).map_err(|error| {
            anyhow::anyhow!("it is not a kubeconfig: the value at '{}' has the wrong type", error.path())
        })?;
        let folder = std::path::absolute(path)?.with_file_name("");
        for Entry { cluster, user, .. } in file.clusters.iter_mut().chain(&mut file.users) {
            // A bare command is looked for in `PATH`.
            let command = user.exec.as_mut().map(|exec| &mut exec.command).filter(|path| path.components().count() > 1);
            let files = [
                &mut cluster.certificate_authority,
                &mut user.client_certificate,
                &mut user.client_key,
                &mut user.token_file,
            ];
            files.into_iter().flatten().chain(command).for_each(|path| *path = folder.join(&path));
        }
        Ok(file)
    }

    fn append(&mut self, later: Self) {
        self.current_context = self.current_context.take().or(later.current_context);
        self.clusters.extend(later.clusters);
        self.users.extend(later.users);
        self.contexts.extend(later.contexts);
    }

    /// The cluster and user of the context `named`, or of the current one. Either may be empty.
    pub fn context(&self, named: Option<&str>) -> anyhow::Result<(Cluster, User)> {
        fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
            entries.iter().find(|entry| entry.name == name)
        }
        let Some(name) = named.or(self.current_context.as_deref()) else { return Ok(Default::default()) };
        let context = &find(&self.contexts, name).with_context(|| format!("there is no context {name:?}"))?.context;
        Ok((
            find(&self.clusters, &context.cluster).map(|entry| entry.cluster.clone()).unwrap_or_default(),
            find(&self.users, &context.user).map(|entry| entry.user.clone()).unwrap_or_default(),
        ))
    }

    pub fn why_no_server(&self) -> String {
        let missing = self.missing.iter().map(|path| format!(" ({} does not exist)", path.display()));
        format!(
            "no context names a server{}. Set KUBECONFIG, or pass --context or --server",
            missing.collect::<String>()
        )
    }
}

/// The pod's own service account, if this runs in one.
pub fn in_cluster() -> Option<(Cluster, User)> {
    let own = kube::Config::incluster().ok()?;
    let (server, token_file) = (Some(own.cluster_url.to_string()), own.auth_info.token_file.map(PathBuf::from));
    Some((
        Cluster { server, certificate_authority: own.root_cert_file, ..Cluster::default() },
        User { token_file, ..User::default() },
    ))
}

impl Cluster {
    /// For a connection with no TLS, which must not fail on settings that it has no use for.
    pub fn without_tls() -> Self {
        Self { insecure_skip_tls_verify: true, ..Self::default() }
    }

    pub fn authority(&self) -> anyhow::Result<Option<Vec<u8>>> {
        content("certificate-authority", &self.certificate_authority_data, &self.certificate_authority)
    }
}

impl User {
    /// The client certificate and its key, as PEM.
    pub fn certificate(&self) -> anyhow::Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some(certificate) = content("client-certificate", &self.client_certificate_data, &self.client_certificate)?
        else {
            return Ok(None);
        };
        let key = content("client-key", &self.client_key_data, &self.client_key)?;
        Ok(Some((certificate, key.context("the client certificate has no client-key")?)))
    }

    pub fn without_credentials(self) -> Self {
        let Self { as_user, as_uid, as_groups, as_user_extra, .. } = self;
        Self { as_user, as_uid, as_groups, as_user_extra, ..Self::default() }
    }
}

fn content(field: &str, data: &Option<String>, path: &Option<PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
    let bytes = match (data, path) {
        (Some(data), _) => {
            let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
            ensure!(decoded.is_ok(), "{field}-data is not base64");
            decoded?
        }
        (None, Some(path)) => read_limited(path).with_context(|| format!("cannot read {field} {}", path.display()))?,
        (None, None) => Vec::new(),
    };
    Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
}

pub fn read_limited(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT { Err(std::io::Error::other("it is larger than 64 MiB")) } else { Ok(bytes) }
}

/// To kubectl, a field that is null or empty is unset.
pub fn without_blanks(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let filled = fields.into_iter().filter(|(_, value)| !value.is_null() && value != "");
            filled.map(|(key, value)| (key, without_blanks(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}
