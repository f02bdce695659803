//! Working on named memories between their jobs.

use std::sync::Arc;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, RequestPartsExt};
use faultline_job::Spec;
use faultline_job::outcome::Hex;
use serde::Deserialize;

use super::{Asking, Shared, parse};
use crate::api::{Digest, FileRef, LoadRequest, MAX_BODY_BYTES, MemoryInfo, MemoryList, Saved};
use crate::daemon::Daemon;
use crate::daemon::caller::Caller;
use crate::daemon::memories::Claim;
use crate::daemon::refusal::{Refusal, Result, blocking};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    uid: Option<u32>,
    address: Option<String>,
    length: Option<usize>,
}

/// The memory that a request names, which the caller may use and no job is using.
pub(super) struct Target {
    claim: Claim,
    caller: Caller,
    parameters: Parameters,
}

impl FromRequestParts<Arc<Daemon>> for Target {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Response> {
        let (Extension(caller), Path(name), Query(parameters)): (Asking, Path<String>, Query<Parameters>) =
            parts.extract().await?;
        let uid = parameters.uid.unwrap_or(caller.user.0);
        let claim = if caller.user.oversees(uid) {
            daemon.memories.claim(uid, &name).and_then(|claim| claim.check_idle().map(|()| claim))
        } else {
            Err(Refusal::forbidden("only root and the daemon's own user may reach another user's memories"))
        };
        Ok(Self { claim: claim.map_err(IntoResponse::into_response)?, caller, parameters })
    }
}

impl Target {
    /// The address, from which `length` bytes must lie within the address space.
    fn address(&self, length: usize) -> Result<u64> {
        let text = self.parameters.address.as_deref().unwrap_or_default();
        let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        let address = parsed.map_err(|_| Refusal::invalid("`address` must be a number like 4096 or 0x7fff0000"))?;
        let past_end = || Refusal::invalid(faultline_memory::Error::PastEnd { address, len: length as u64 });
        address.checked_add((length as u64).saturating_sub(1)).map(|_| address).ok_or_else(past_end)
    }
}

pub(super) async fn list(State(daemon): Shared, Extension(caller): Asking) -> Json<MemoryList> {
    Json(MemoryList { memories: daemon.memories.list(caller.user) })
}

pub(super) async fn read(target: Target) -> Result<Vec<u8>> {
    let length = target.parameters.length.filter(|&length| length <= MAX_BODY_BYTES);
    let length = length.ok_or_else(|| Refusal::invalid(format!("`length` must be from 0 to {MAX_BODY_BYTES}")))?;
    let (address, mut bytes) = (target.address(length)?, vec![0; length]);
    blocking(move || target.claim.read(|memory| memory.read(address, &mut bytes)).map(|()| bytes)).await
}

pub(super) async fn write(State(daemon): Shared, target: Target, bytes: Bytes) -> Result<Json<MemoryInfo>> {
    let address = target.address(bytes.len())?;
    blocking(move || {
        let write = |slot: &mut Option<_>| {
            let memory = match slot {
                Some(memory) => memory,
                none => {
                    target.claim.is_made_with(&Spec::default());
                    none.insert(daemon.resources.memory(&Spec::default(), None).map_err(Refusal::failed)?)
                }
            };
            memory.write(address, &bytes).map_err(Refusal::failed)
        };
        target.claim.change(write, |()| false)?;
        Ok(Json(target.claim.info()))
    })
    .await
}

pub(super) async fn digest(target: Target) -> Result<Json<Digest>> {
    let digest = blocking(move || target.claim.read(|memory| memory.digest())).await?;
    Ok(Json(Digest { memory_digest: Hex(digest) }))
}

pub(super) async fn checkpoint(Target { claim, .. }: Target) -> Result<Json<MemoryInfo>> {
    blocking(move || claim.checkpoint().map(|()| Json(claim.info()))).await
}

pub(super) async fn reset(Target { claim, .. }: Target) -> Result<Json<MemoryInfo>> {
    blocking(move || claim.reset().map(|()| Json(claim.info()))).await
}

pub(super) async fn free(Target { claim, .. }: Target) -> Result<Json<MemoryInfo>> {
    let info = claim.info();
    blocking(move || claim.change(|slot| slot.take().map(|_| Json(info)).ok_or_else(|| claim.missing()), |_| false))
        .await
}

pub(super) async fn save(target: Target, body: Bytes) -> Result<Json<Saved>> {
    let file: FileRef = parse(&body)?;
    blocking(move || {
        let output = target.caller.output(&file)?;
        let saved_pages = target.claim.read(|memory| memory.save(output.file()))?;
        output.commit().with_context(|| format!("cannot write {}", file.shown())).map_err(Refusal::failed)?;
        Ok(Json(Saved { saved_pages }))
    })
    .await
}

pub(super) async fn load(State(daemon): Shared, target: Target, body: Bytes) -> Result<Json<MemoryInfo>> {
    let LoadRequest { restore, spec } = parse(&body)?;
    spec.check().map_err(Refusal::invalid)?;
    blocking(move || {
        let Target { claim, caller, .. } = target;
        let snapshot = caller.input(&restore)?;
        let load = |slot: &mut Option<_>| match slot {
            Some(_) => Ok(false),
            None => {
                claim.is_made_with(&spec);
                daemon.resources.memory(&spec, Some(&snapshot)).map(|memory| slot.replace(memory).is_none())
            }
        };
        let (loaded, info) = (claim.change(load, |_| false).map_err(Refusal::failed)?, claim.info());
        let taken = format!(
            "there is already a memory {0}; choose another name, or first: faultline memory drop {0}",
            info.name
        );
        if loaded { Ok(Json(info)) } else { Err(Refusal::conflict(taken)) }
    })
    .await
}
