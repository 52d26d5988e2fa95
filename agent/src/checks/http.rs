//! `http`: a GET on this node answers 2xx. It speaks on one bare connection, so no redirect or proxy can apply.

use std::{error::Error, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use readiness_common::{
    api::{HttpCheck, Scheme},
    text,
    tls::AnyCertificate,
    tls_provider,
};
use rustls::ClientConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{Checker, Context, Outcome, tcp::Target};

type Failure = Box<dyn Error + Send + Sync>;

/// How much of a failing answer's body is quoted, and how long it is waited for.
const QUOTE: (usize, Duration) = (120, Duration::from_millis(100));

struct Http {
    check: HttpCheck,
    target: Target,
}

pub fn checker(check: HttpCheck, context: &Context) -> Box<dyn Checker> {
    Box::new(Http { target: Target::new(check.address, check.port, context), check })
}

impl Checker for Http {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        Box::pin(async {
            Some(match self.target.connect().await {
                Ok((stream, address)) => self.ask(stream, address).await.unwrap_or_else(|error| {
                    Outcome::failed("RequestFailed", format!("GET {address}{} failed: {error}", self.check.path))
                }),
                Err(failure) => failure,
            })
        })
    }
}

impl Http {
    async fn ask(&self, stream: TcpStream, address: SocketAddr) -> Result<Outcome, Failure> {
        if self.check.scheme == Scheme::Http {
            return self.get(Box::new(stream), address).await;
        }
        // As with a kubelet's probes: the peer is on this host, and its certificate is rarely for that address.
        let config = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        let config =
            config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth();
        self.get(Box::new(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream).await?), address)
            .await
    }

    async fn get(&self, mut stream: Box<dyn Stream>, address: SocketAddr) -> Result<Outcome, Failure> {
        let request = self
            .check
            .headers
            .iter()
            .fold(Request::get(&self.check.path), |request, each| request.header(&each.name, &each.value));
        let mut request = request.body(Empty::<Bytes>::new())?;
        for (name, value) in [
            (header::HOST, address.to_string()),
            (header::USER_AGENT, crate::NAME.into()),
            (header::ACCEPT, "*/*".into()),
            (header::CONNECTION, "close".into()),
        ] {
            request.headers_mut().entry(name).or_insert(value.parse()?);
        }
        // As with kubelet, that is how to send none.
        if request.headers()[header::ACCEPT].is_empty() {
            request.headers_mut().remove(header::ACCEPT);
        }
        // hyper refuses an answer that precedes the request, as `nc -l` sends. Through this pipe, it cannot.
        let (near, mut far) = tokio::io::duplex(4096);
        let (mut sender, connection) = tolerant_client().handshake(TokioIo::new(near)).await?;
        let exchange = async {
            let (head, mut body) = sender.send_request(request).await?.into_parts();
            let answered = format!("GET {address}{} answered {}", self.check.path, head.status.as_u16());
            if head.status.is_success() {
                return Ok(Outcome::passed(answered));
            }
            let start = timeout(QUOTE.1, body.frame())
                .await
                .ok()
                .flatten()
                .and_then(|frame| frame.ok()?.into_data().ok())
                .unwrap_or_default();
            let quote = text::clean(&String::from_utf8_lossy(&start[..start.len().min(4 * QUOTE.0)]), QUOTE.0);
            Ok(Outcome::failed(
                "UnexpectedStatus",
                if quote.is_empty() { answered } else { format!("{answered}: {quote}") },
            ))
        };
        // The connection is driven here and not in a task, so that it ends with the check. Its errors reach `exchange`.
        let drive = async {
            let relay = async move { tokio::io::copy_bidirectional(&mut far, &mut stream).await };
            drop(futures::future::join(connection, relay).await);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = exchange => outcome,
            never = drive => never,
        }
    }
}

/// Only the status matters, so headers may be as many and as sloppy as kubelet's client allows in practice.
fn tolerant_client() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .max_buf_size(256 << 10)
        .max_headers(1000)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    builder
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}
