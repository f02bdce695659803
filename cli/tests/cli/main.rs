//! Tests that drive the real binary. They share one test program, since linking is slow.

mod account;
mod capture;
mod casebook;
mod common;
mod compare;
mod daemon;
mod footprint;
mod guide;
mod inputs;
mod layout;
mod links;
mod live;
mod manual;
mod pages;
mod private;
mod recording;
mod replay;
mod traces;
mod walkthrough;
