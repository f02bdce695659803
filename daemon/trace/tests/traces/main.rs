//! Tests of the readers, generators and statistics through the public API.

mod archives;
mod binary;
mod chunks;
mod columns;
mod common;
mod folders;
mod generators;
mod packed;
mod raw;
mod text;
