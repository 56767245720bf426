// The shapes of OpenAI's API. The core reads and writes them; docs/server.md lists every field.

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface Message {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  content?: string | readonly { type: "text"; text: string }[] | null;
  reasoning_content?: string | null;
  tool_calls?: readonly ToolCall[];
  tool_call_id?: string;
}

interface CommonRequest {
  /** Any name means the loaded model. */
  model?: string;
  max_tokens?: number;
  temperature?: number;
  top_p?: number;
  top_k?: number;
  min_p?: number;
  presence_penalty?: number;
  frequency_penalty?: number;
  logit_bias?: Record<string, number>;
  seed?: number;
  n?: number;
  stop?: string | readonly string[];
  stream_options?: { include_usage?: boolean };
  [field: string]: unknown;
}

export interface ChatRequest extends CommonRequest {
  messages: readonly Message[];
  max_completion_tokens?: number;
  logprobs?: boolean;
  top_logprobs?: number;
  tools?: readonly { type: "function"; function: { name: string; description?: string; parameters?: object } }[];
  tool_choice?: "none" | "auto" | "required" | { type: "function"; function: { name: string } };
  response_format?:
    | { type: "text" | "json_object" }
    | { type: "json_schema"; json_schema: { name?: string; schema: object; strict?: boolean } };
}

export interface CompletionRequest extends CommonRequest {
  prompt: string | readonly string[] | readonly number[] | readonly (readonly number[])[];
  logprobs?: number;
}

export interface EmbeddingRequest {
  model?: string;
  input: CompletionRequest["prompt"];
}

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

interface Reply<Choice> {
  id: string;
  object: string;
  created: number;
  model: string;
  choices: (Choice & { index: number; finish_reason: "stop" | "length" | "tool_calls" | null })[];
}

interface Logprob {
  token: string;
  logprob: number;
  bytes: number[];
}

interface ChatLogprobs {
  logprobs?: { content: (Logprob & { top_logprobs: Logprob[] })[] } | null;
}

interface Said<Call> {
  content?: string | null;
  reasoning_content?: string;
  tool_calls?: Call[];
}

interface ToolCallPart {
  index: number;
  id?: string;
  type?: "function";
  function?: { name?: string; arguments?: string };
}

interface TextChoice {
  text: string;
  logprobs?: { tokens: string[]; token_logprobs: number[]; top_logprobs: Record<string, number>[] } | null;
}

type Whole<Choice> = Reply<Choice> & { usage: Usage };
/** With `include_usage`, the last chunk has `usage` and no choices. */
type Chunk<Choice> = Reply<Choice> & { usage?: Usage | null };

export type ChatCompletion = Whole<ChatLogprobs & { message: Said<ToolCall> & { role: "assistant" } }>;
export type ChatCompletionChunk = Chunk<ChatLogprobs & { delta: Said<ToolCallPart> & { role?: "assistant" } }>;
export type Completion = Whole<TextChoice>;
export type CompletionChunk = Chunk<TextChoice>;

export interface Embeddings {
  model: string;
  data: { index: number; embedding: number[] }[];
  usage: { prompt_tokens: number; total_tokens: number };
}
