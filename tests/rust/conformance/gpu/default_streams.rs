//! Arrays without an event, which wait for CUDA's default streams.

cases! {
    a_push_follows_the_default_streams: 2,
    an_output_follows_the_default_streams: 1,
    a_reply_follows_the_default_streams: 1,
    a_receive_buffer_follows_the_default_streams: 1,
    a_receive_buffer_follows_whoever_answers_for_it: 1,
    a_push_follows_the_legacy_stream_during_a_capture: 1,
    an_array_with_an_event_does_not_wait_for_the_default_streams: 1,
}
