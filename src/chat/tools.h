// How each family of models is told of tools, and how it writes a call.
#pragma once

#include "chat/jinja/jinja.h"

typedef enum {
  DN_TOOLS_IN_VARIABLE, // the template's `tools`
  DN_TOOLS_IN_SYSTEM,   // JSON text in the `tools` field of the system message
  DN_TOOLS_IN_TEXT,     // the template knows no tools: they, their calls and their results become plain messages
} dn_tool_listing;

typedef struct {
  const char *signs[2]; // text by which its templates are known
  dn_tool_listing listing;
  const char *open, *close; // the markers around calls. Without `close`, the calls end with their arguments
  // A call is before_name NAME before_arguments ARGUMENTS after_arguments.
  const char *before_name, *before_arguments, *after_arguments;
  const char *separator; // between two such calls; NULL where a forced reply holds one
  const char *joint;     // where calls form a list: what is between the arguments of one and the name of the next
  dunlin_notation notation;
  bool unmarked;    // a reply that is a call's JSON needs no `open`
  bool bare_name;   // NAME follows `open` as plain text, and is no field of a JSON object
  bool calls_alone; // the template cannot show content beside calls
  bool channels;    // gpt-oss: each call is a message of its own, and so are the thought and the answer
} dn_tool_format;

const dn_tool_format *dn_tool_format_of(dn_str template);

// Rewrites the template's variables, whose messages have been prepared, into what that template can render.
void dn_adapt_to_template(jj *j, dn_str template, jj_value *variables);
