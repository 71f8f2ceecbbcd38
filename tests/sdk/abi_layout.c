/* The sizes and offsets of ABI version 1, on x86-64 and Arm64. Compiling this file is the test. A struct that
 * can grow has no padding at its end, where an old plugin's garbage would pass for a new field. */
#include <stddef.h>

#include "aprhost/abi/backend.h"
#include "aprhost/abi/format.h"
#include "aprhost/abi/stage.h"
#include "aprhost/abi/tokenizer.h"

#define AT(type, field, offset) \
  _Static_assert(offsetof(type, field) == (offset), #type "." #field " has moved")
#define FROZEN(type, bytes) _Static_assert(sizeof(type) == (bytes), #type " is frozen")
#define GROWS(type, last, bytes)                                             \
  _Static_assert(offsetof(type, last) + sizeof(((type*)0)->last) == (bytes), \
                 #type " has changed before its end")

GROWS(aprh_limits, state_count, 40);
AT(aprh_limits, max_rows, 4);
AT(aprh_limits, max_outputs, 8);
AT(aprh_limits, max_sequences, 12);
AT(aprh_limits, max_positions, 16);
AT(aprh_limits, page_count, 20);
AT(aprh_limits, thread_count, 24);
AT(aprh_limits, reproducible, 28);
AT(aprh_limits, window_page_count, 32);
AT(aprh_limits, state_count, 36);
AT(aprh_limits, weights, 40);
AT(aprh_limits, weight_room, 48);

FROZEN(aprh_page_table, 16);
AT(aprh_page_table, page_count, 8);

GROWS(aprh_batch, end_states, 80);
AT(aprh_batch, row_count, 4);
AT(aprh_batch, tokens, 8);
AT(aprh_batch, positions, 16);
AT(aprh_batch, sequences, 24);
AT(aprh_batch, page_tables, 32);
AT(aprh_batch, output_rows, 40);
AT(aprh_batch, sequence_count, 48);
AT(aprh_batch, output_count, 52);
AT(aprh_batch, window_tables, 56);
AT(aprh_batch, start_states, 64);
AT(aprh_batch, end_states, 72);
AT(aprh_batch, long_sequences, 80);

FROZEN(aprh_candidate, 8);
AT(aprh_candidate, logit, 4);

FROZEN(aprh_value_sink, 16);
AT(aprh_value_sink, append, 8);

GROWS(aprh_output, values, 32);
AT(aprh_output, top_count, 4);
AT(aprh_output, logits, 8);
AT(aprh_output, top, 16);
AT(aprh_output, values, 24);

GROWS(aprh_device, reserved, 72);
AT(aprh_device, kind, 4);
AT(aprh_device, name, 8);
AT(aprh_device, description, 24);
AT(aprh_device, memory_bytes, 40);
AT(aprh_device, driver, 48);
AT(aprh_device, flags, 64);

FROZEN(aprh_device_sink, 16);
AT(aprh_device_sink, append, 8);

GROWS(aprh_backend_api, write_cache, 72);
AT(aprh_backend_api, open, 8);
AT(aprh_backend_api, close, 16);
AT(aprh_backend_api, compile, 24);
AT(aprh_backend_api, destroy, 32);
AT(aprh_backend_api, step, 40);
AT(aprh_backend_api, list_devices, 48);
AT(aprh_backend_api, read_cache, 56);
AT(aprh_backend_api, write_cache, 64);

FROZEN(aprh_str, 16);
AT(aprh_str, size, 8);

FROZEN(aprh_text_sink, 16);
AT(aprh_text_sink, append, 8);

GROWS(aprh_log_api, write, 16);
AT(aprh_log_api, write, 8);

GROWS(aprh_host, query, 16);
AT(aprh_host, abi_version, 4);
AT(aprh_host, query, 8);

GROWS(aprh_plugin, query, 64);
AT(aprh_plugin, abi_version, 4);
AT(aprh_plugin, id, 8);
AT(aprh_plugin, version, 24);
AT(aprh_plugin, kind, 40);
AT(aprh_plugin, query, 56);

FROZEN(aprh_value, 24);
AT(aprh_value, element_type, 4);
AT(aprh_value, count, 8);
AT(aprh_value, data, 16);

FROZEN(aprh_entry, 40);
AT(aprh_entry, value, 16);

GROWS(aprh_tensor, evict, 80);
AT(aprh_tensor, rank, 4);
AT(aprh_tensor, shape, 8);
AT(aprh_tensor, name, 16);
AT(aprh_tensor, type, 32);
AT(aprh_tensor, data, 48);
AT(aprh_tensor, context, 56);
AT(aprh_tensor, read, 64);
AT(aprh_tensor, evict, 72);
AT(aprh_tensor, query, 80);

FROZEN(aprh_asset, 32);
AT(aprh_asset, content, 16);

GROWS(aprh_container, asset_count, 72);
AT(aprh_container, dialect, 8);
AT(aprh_container, metadata, 24);
AT(aprh_container, metadata_count, 32);
AT(aprh_container, tensors, 40);
AT(aprh_container, tensor_count, 48);
AT(aprh_container, assets, 56);
AT(aprh_container, asset_count, 64);

GROWS(aprh_format_output, final_metadata, 32);
AT(aprh_format_output, is_folder, 4);
AT(aprh_format_output, context, 8);
AT(aprh_format_output, write, 16);
AT(aprh_format_output, final_metadata, 24);

GROWS(aprh_format_writer, write, 88);
AT(aprh_format_writer, extension, 8);
AT(aprh_format_writer, dialects, 24);
AT(aprh_format_writer, file_readers, 40);
AT(aprh_format_writer, folder_readers, 56);
AT(aprh_format_writer, is_portable, 72);
AT(aprh_format_writer, write, 80);
AT(aprh_format_writer, obstacles, 88);

GROWS(aprh_format_api, writer, 48);
AT(aprh_format_api, recognises, 8);
AT(aprh_format_api, open, 16);
AT(aprh_format_api, close, 24);
AT(aprh_format_api, check, 32);
AT(aprh_format_api, writer, 40);

GROWS(aprh_node, attribute_count, 88);
AT(aprh_node, width, 4);
AT(aprh_node, op, 8);
AT(aprh_node, name, 24);
AT(aprh_node, inputs, 40);
AT(aprh_node, input_count, 48);
AT(aprh_node, weights, 56);
AT(aprh_node, weight_count, 64);
AT(aprh_node, attributes, 72);
AT(aprh_node, attribute_count, 80);

GROWS(aprh_graph, weight_count, 40);
AT(aprh_graph, nodes, 8);
AT(aprh_graph, node_count, 16);
AT(aprh_graph, weights, 24);
AT(aprh_graph, weight_count, 32);

FROZEN(aprh_stage_option, 32);
AT(aprh_stage_option, value, 16);

GROWS(aprh_stage_api, release, 40);
AT(aprh_stage_api, dialect, 8);
AT(aprh_stage_api, apply, 24);
AT(aprh_stage_api, release, 32);

FROZEN(aprh_merge, 16);
AT(aprh_merge, right, 4);
AT(aprh_merge, result, 8);
AT(aprh_merge, rank, 12);

FROZEN(aprh_step_attribute, 32);
AT(aprh_step_attribute, value, 16);

FROZEN(aprh_step, 32);
AT(aprh_step, attributes, 16);
AT(aprh_step, attribute_count, 24);

GROWS(aprh_tokenizer_description, suffix_count, 128);
AT(aprh_tokenizer_description, token_count, 4);
AT(aprh_tokenizer_description, algorithm, 8);
AT(aprh_tokenizer_description, pieces, 40);
AT(aprh_tokenizer_description, flags, 48);
AT(aprh_tokenizer_description, scores, 56);
AT(aprh_tokenizer_description, merges, 64);
AT(aprh_tokenizer_description, merge_count, 72);
AT(aprh_tokenizer_description, steps, 80);
AT(aprh_tokenizer_description, step_count, 88);
AT(aprh_tokenizer_description, prefix, 96);
AT(aprh_tokenizer_description, prefix_count, 104);
AT(aprh_tokenizer_description, suffix, 112);
AT(aprh_tokenizer_description, suffix_count, 120);
AT(aprh_tokenizer_description, ordinary, 128);
AT(aprh_tokenizer_description, ordinary_count, 136);

FROZEN(aprh_text_span, 24);
AT(aprh_text_span, end, 8);
AT(aprh_text_span, origin, 16);

GROWS(aprh_encode_request, span_count, 40);
AT(aprh_encode_request, add_special, 4);
AT(aprh_encode_request, text, 8);
AT(aprh_encode_request, spans, 24);
AT(aprh_encode_request, span_count, 32);
AT(aprh_encode_request, lost, 40);

FROZEN(aprh_token_sink, 16);
AT(aprh_token_sink, append, 8);

FROZEN(aprh_decode_state, 64);
AT(aprh_decode_state, scratch, 8);

GROWS(aprh_tokenizer_api, decode, 40);
AT(aprh_tokenizer_api, open, 8);
AT(aprh_tokenizer_api, close, 16);
AT(aprh_tokenizer_api, encode, 24);
AT(aprh_tokenizer_api, decode, 32);
