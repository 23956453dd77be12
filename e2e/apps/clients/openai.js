// Asks for a completion with openai's SDK, which retries by itself and sends no idempotency key.
// It prints how the call ended.
//
// Usage: node openai.js <port>

import OpenAI from 'openai';

const openai = new OpenAI({ baseURL: `http://127.0.0.1:${process.argv[2]}/v1`, apiKey: 'sk-test-shop' });
try {
  const completion = await openai.chat.completions.create({ model: 'm', messages: [{ role: 'user', content: 'Hi' }] });
  console.log('resolved', completion.id);
} catch (error) {
  console.log('threw', error.status, error.message);
}
