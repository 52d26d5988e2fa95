//! An AdmissionReview, as far as the webhooks use it. kube's own type demands fields that they never read.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::Status};
use readiness_common::text;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Deserialize)]
pub struct Review {
    pub request: AdmissionRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: String,
    pub operation: String,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub old_object: Value,
}

/// What a webhook makes of a request.
#[derive(Default)]
pub struct Ruling {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    /// A JSON patch.
    pub patch: Option<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionResponse {
    uid: String,
    allowed: bool,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
}

impl AdmissionResponse {
    pub fn new(uid: String, Ruling { refusal, warnings, patch }: Ruling) -> Self {
        Self {
            uid,
            allowed: refusal.is_none(),
            warnings: warnings.iter().map(|warning| text::clean(warning, 256)).collect(),
            status: refusal.map(|message| Status { code: Some(403), message: Some(message), ..Status::default() }),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(|patch| ByteString(patch.to_string().into())),
        }
    }
}
