//! The memory under code that is not ours: an emulator from crates.io, and stores through the window's pointers.

use embive::interpreter::memory::{RAM_OFFSET, SliceMemory};
use faultline_memory::{Memory, Options, RawWindow, Rights};

use crate::embive_adapter::{Adapter, RAM_BYTES, programs, run};
use crate::{PAGE, read};

#[test]
fn embive_passes_its_own_programs_and_leaves_the_bytes_that_it_leaves_in_its_own_memory() {
    let programs = programs();
    assert_eq!(programs.len(), 58);
    for (path, ram) in programs {
        let mut expected = ram.clone();
        assert_eq!(run(&mut SliceMemory::new(&[], &mut expected)), Some(0), "{path:?}");
        for has_window in [false, true] {
            let mut ours = Adapter::new(&ram, has_window);
            ours.memory.checkpoint();
            ours.memory.track_pages();
            for _ in 0..2 {
                assert_eq!(run(&mut ours), Some(0), "{path:?}");
                assert_eq!(ours.memory.take_read_pages().next(), Some(RAM_OFFSET.into()));
                assert!(read(&mut ours.memory, RAM_OFFSET.into(), RAM_BYTES) == expected, "{path:?}");
                ours.memory.reset().unwrap();
            }
        }
    }
}

#[test]
fn a_short_tour_of_stores_as_a_jit_makes_them() {
    let mut options = Options::default();
    options.window = 511 * PAGE..515 * PAGE;
    let mut memory = Memory::with_options(options).unwrap();
    // SAFETY: the pointers are used between calls, and a byte is written only where its page's flag allows.
    let window = unsafe { memory.raw_window() }.unwrap();
    assert_eq!((window.start, window.len as u64), (511 * PAGE, 4 * PAGE));
    // Gives how many of 20 stores to a page went straight to it.
    let store_often = |memory: &mut Memory, page: u64, byte: u8| {
        let store = |&address: &u64| {
            let offset = (address - window.start) as usize;
            // SAFETY: the offset lies in the window.
            unsafe {
                let is_open = window.flags.add(offset / PAGE as usize).read() & RawWindow::MAY_STORE != 0;
                if is_open {
                    window.bytes.add(offset).write(byte)
                } else {
                    drop(memory.store(address, byte))
                }
                is_open
            }
        };
        (page * PAGE..).take(20).filter(store).count()
    };
    assert_eq!(store_often(&mut memory, 512, 1), 19);
    memory.track_pages();
    assert_eq!(store_often(&mut memory, 512, 2), 19);
    assert!(memory.take_dirty_pages().eq([512 * PAGE]));
    memory.checkpoint();
    assert_eq!(store_often(&mut memory, 512, 3), 15);
    assert_eq!(read(&mut memory, 512 * PAGE, 20), [3; 20]);
    memory.reset().unwrap();
    memory.protect(512 * PAGE..513 * PAGE, Rights::READ).unwrap();
    assert_eq!(store_often(&mut memory, 512, 4), 0);
    assert_eq!(read(&mut memory, 512 * PAGE, 20), [2; 20]);
    // SAFETY: the byte lies in the window.
    assert_eq!(unsafe { window.bytes.add(PAGE as usize + 19).read() }, 2);
}
