//! Reads the stream of gRPC messages that answer one request.

use std::marker::PhantomData;

use bytes::{Buf, BytesMut};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use prost::Message;

use crate::etcd::client::Error;
use crate::etcd::client::error::code;

const STATUS: &str = "grpc-status";
/// The bytes before each message: a flag for compression, which is never asked for, and the length.
const FRAME_HEAD: usize = 5;

/// The messages that answer one request.
pub struct Replies<M> {
    body: Incoming,
    buffer: BytesMut,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Default> Replies<M> {
    pub(crate) fn new(response: Response<Incoming>) -> Result<Self, Error> {
        if !response.status().is_success() {
            return Err(Error::Broken(format!(
                "the answer was {}, and not gRPC",
                response.status()
            )));
        }
        if response.headers().contains_key(STATUS) {
            check(response.headers())?;
        }
        Ok(Self {
            body: response.into_body(),
            buffer: BytesMut::new(),
            message: PhantomData,
        })
    }

    /// The next message, or `None` after the last. Cancelling this loses no message.
    pub async fn next(&mut self) -> Result<Option<M>, Error> {
        loop {
            let length = self
                .buffer
                .get(1..FRAME_HEAD)
                .map(|mut length| FRAME_HEAD + length.get_u32() as usize);
            if let Some(length) = length.filter(|&length| length <= self.buffer.len()) {
                let message = self.buffer.split_to(length).freeze().slice(FRAME_HEAD..);
                return M::decode(message)
                    .map(Some)
                    .map_err(|error| Error::broken(&error));
            }
            let frame = self
                .body
                .frame()
                .await
                .ok_or_else(|| Error::Broken("the answer was cut short".into()))?;
            match frame.map_err(|error| Error::broken(&error))?.into_data() {
                Ok(data) => self.buffer.extend_from_slice(&data),
                Err(end) => return check(&end.into_trailers().unwrap_or_default()).map(|()| None),
            }
        }
    }
}

fn check(headers: &HeaderMap) -> Result<(), Error> {
    let text = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    match text(STATUS).parse().unwrap_or(code::UNKNOWN) {
        code::OK => Ok(()),
        code => {
            let message = percent_encoding::percent_decode_str(text("grpc-message"))
                .decode_utf8_lossy()
                .into_owned();
            Err(Error::Refused { code, message })
        }
    }
}
