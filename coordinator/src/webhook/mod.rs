//! Admission, on every replica: `/validate` for rules and probes, `/mutate-node` for the birth gate.

mod certificates;
mod gate;
mod review;
mod rotation;
mod validate;

use std::{convert::Infallible, time::Duration};

use futures::future::LocalBoxFuture;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use readiness_common::{
    client::Client,
    daemon::Shared,
    serve::{self, Limits, Request, Response},
    text,
};
use serde_json::json;

use self::{
    certificates::Certificates,
    review::{AdmissionRequest, AdmissionResponse, Review, Ruling},
};
use crate::{coordinator::Coordinator, metrics::Metrics, options, readiness::Readiness};

/// An update carries the object twice, and etcd stores at most 1.5 MiB of it.
const BODY_LIMIT: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server keeps a connection for 90 s. Closing it sooner would race with its next request.
const LIMITS: Limits = Limits { connections: 256, idle: Duration::from_secs(120) };

/// What answering takes.
#[derive(Clone)]
pub struct Admission {
    pub client: Client,
    pub coordinator: Shared<Coordinator>,
    pub metrics: Metrics,
}

/// Binds the port and returns the server, which never ends. With no port to listen on, it does nothing.
pub async fn start<'a>(
    admission: Admission,
    namespace: &'a str,
    options: &'a options::Webhook,
    readiness: &Readiness,
) -> anyhow::Result<LocalBoxFuture<'a, Infallible>> {
    let Some(address) = options.listen else { return Ok(Box::pin(std::future::pending())) };
    let listener = serve::bind(address, "--webhook-listen").await?;
    let certificates = Certificates::new(readiness, &admission.metrics);
    let acceptor = certificates.acceptor()?;
    let client = admission.client.clone();
    let server = serve::serve(
        listener,
        LIMITS,
        move |stream| acceptor.accept(stream),
        move |request| answer(admission.clone(), request),
    );
    Ok(Box::pin(async move {
        let renew = async {
            match &options.cert_dir {
                Some(folder) => certificates.follow(folder).await,
                None => rotation::run(&client, namespace, options, &certificates).await,
            }
        };
        tokio::select! {
            never = server => never,
            never = renew => never,
        }
    }))
}

async fn answer(Admission { client, coordinator, metrics }: Admission, request: Request) -> Response {
    let webhook = match (request.method(), request.uri().path()) {
        (&Method::POST, "/validate") => "validate",
        (&Method::POST, "/mutate-node") => "mutate-node",
        _ => return serve::text(StatusCode::NOT_FOUND, "POST an AdmissionReview to /validate or /mutate-node\n"),
    };
    let count = |result| metrics.admissions(webhook, result).inc();
    let asked = match read(request).await {
        Ok(asked) => asked,
        Err((status, why)) => {
            count("error");
            return serve::text(status, why + "\n");
        }
    };
    let ruling = match webhook {
        "validate" => validate::rule_on(&asked, &client, &coordinator).await,
        _ => gate::rule_on(&asked, &coordinator.lock(), client.clock().now()),
    };
    count(if ruling.refusal.is_some() { "denied" } else { "allowed" });
    let response = AdmissionResponse::new(asked.uid, ruling);
    serve::json(&json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn read(request: Request) -> Result<AdmissionRequest, (StatusCode, String)> {
    let body = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(request.into_body(), BODY_LIMIT).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the request is larger than {} MiB", BODY_LIMIT >> 20),
            ));
        }
        Ok(Err(error)) => return Err((StatusCode::BAD_REQUEST, format!("cannot read the request: {error}"))),
        Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time".into())),
    };
    let malformed = |error: serde_json::Error| {
        format!("the body is not an AdmissionReview: {}", text::clean(&error.to_string(), 200))
    };
    serde_json::from_slice(&body)
        .map(|review: Review| review.request)
        .map_err(|error| (StatusCode::BAD_REQUEST, malformed(error)))
}
